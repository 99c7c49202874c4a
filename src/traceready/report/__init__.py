"""How findings, diffs and progress are shown."""

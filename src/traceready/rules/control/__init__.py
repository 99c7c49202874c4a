"""Control flow and side effects."""

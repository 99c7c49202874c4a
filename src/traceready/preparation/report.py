"""What `prepare` changed, what it left, and why."""

import difflib
from dataclasses import dataclass, field
from typing import NamedTuple

from traceready.engine import Applied


class Note(NamedTuple):
    """A remark on one line of the original source. `rule` is empty if no rule is involved."""

    path: str
    line: int
    rule: str
    reason: str

    def __str__(self) -> str:
        return ": ".join(filter(None, [f"{self.path}:{self.line}", self.rule, self.reason]))


@dataclass(frozen=True)
class FileChange:
    """One file or notebook cell, as it was and as the prepared model runs it."""

    path: str
    original: str
    code: str
    applied: list[Applied]

    @property
    def diff(self) -> str:
        before, after = (text.splitlines(keepends=True) for text in (self.original, self.code))
        return "".join(difflib.unified_diff(before, after, self.path, f"{self.path} (prepared)"))


@dataclass
class Changes:
    """The report on a prepared model. Print it to read it."""

    files: list[FileChange] = field(default_factory=list)
    left: list[Note] = field(default_factory=list)
    """What still stands in a target's way, and why it was not fixed."""
    dropped: list[Note] = field(default_factory=list)
    """The fixes that changed the result or broke a target."""
    guards: list[Note] = field(default_factory=list)
    """The values that captures of this model have taken as static so far."""
    checked: list[str] = field(default_factory=list)
    """The comparisons with the original that ran."""
    notes: list[str] = field(default_factory=list)
    script_fallback: str | None = None
    """Why direct scripting failed, once `torch.jit.script` has compiled the FX graph instead."""
    patched: list[Note] = field(default_factory=list)
    """The user's own patches."""

    @property
    def diff(self) -> str:
        return "".join(file.diff for file in self.files)

    @property
    def assumed(self) -> list[Note]:
        """What must hold for the fixes to be right, where only the run speaks for it."""
        findings = ((file.path, fix.finding) for file in self.files for fix in file.applied)
        return [Note(path, f.line, f.rule, f.assumption) for path, f in findings if f.assumption]

    def __str__(self) -> str:
        fixed = [
            Note(file.path, finding.line, finding.rule, finding.message)
            for file in self.files
            for finding, _ in file.applied
        ]
        sections = {
            "Patched": self.patched,
            "Fixed": fixed,
            "Assumed": self.assumed,
            "Dropped": self.dropped,
            "Left": self.left,
            "Static values": self.guards,
        }
        lines = [self.diff or f"No {'other ' * bool(self.patched)}code was changed.\n"]
        for title, notes in sections.items():
            if notes:
                lines += [f"{title}:", *(f"  {note}" for note in dict.fromkeys(notes))]
        lines.append(f"Compared with the original: {'; '.join(self.checked) or 'nothing'}")
        if self.script_fallback:
            lines.append(f"TorchScript compiled the FX graph, because {self.script_fallback}")
        return "\n".join([*lines, *self.notes])

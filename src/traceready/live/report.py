"""What `prepare` changed, what it left, and why."""

import difflib
from dataclasses import dataclass, field
from typing import NamedTuple

from traceready.analysis.evidence import Evidence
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
class Approval:
    """Which fixes may be applied to one file."""

    unreached: frozenset[str]
    """The keys of the functions that the model does not use, or that cannot be exchanged."""
    confirmable: frozenset[int]
    """The lines on which a run can confirm an unsafe fix."""
    dropped: frozenset[tuple[str, str]] = frozenset()
    """Rules, each with the key of a function."""

    def __call__(self, fix: Applied) -> bool:
        finding = fix.finding
        if fix.function in self.unreached or (finding.rule, fix.function) in self.dropped:
            return False
        lines = range(finding.line, finding.end_line + 1)
        return finding.fix == "safe" or not self.confirmable.isdisjoint(lines)


@dataclass(frozen=True)
class FileChange:
    """One file or notebook cell, as it was and as the prepared model runs it."""

    path: str
    original: str
    code: str
    applied: list[Applied]
    evidence: Evidence
    approve: Approval
    """Given to `fix_text` with the evidence, it yields the same fixes again."""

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

    @property
    def diff(self) -> str:
        return "".join(file.diff for file in self.files)

    def add_guard(self, note: Note) -> None:
        if note not in self.guards:
            self.guards.append(note)

    def __str__(self) -> str:
        fixed = [
            Note(file.path, finding.line, finding.rule, finding.message)
            for file in self.files
            for finding, _ in file.applied
        ]
        sections = {
            "Fixed": fixed,
            "Dropped": self.dropped,
            "Left": self.left,
            "Static values": self.guards,
        }
        lines = [self.diff or "No code was changed.\n"]
        for title, notes in sections.items():
            if notes:
                lines += [f"{title}:", *(f"  {note}" for note in dict.fromkeys(notes))]
        lines.append(f"Compared with the original: {'; '.join(self.checked) or 'nothing'}")
        if self.script_fallback:
            lines.append(f"TorchScript compiled the FX graph, because {self.script_fallback}")
        return "\n".join([*lines, *self.notes])

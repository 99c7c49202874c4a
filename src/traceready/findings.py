"""What the codemod reports."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Finding:
    """One place where the source blocks or corrupts capture. Lines and columns count from 1."""

    path: str
    line: int
    column: int
    end_line: int
    end_column: int
    rule: str
    message: str
    targets: tuple[str, ...]
    """The targets that suffer."""
    silent: tuple[str, ...]
    """Those among them that give wrong values without an error."""
    fix: Literal["safe", "unsafe"] | None = None
    assumption: str | None = None
    """What must hold for an unsafe fix to keep the model's behaviour."""
    remedy: str | None = None
    """What to do by hand, where there is no fix."""
    cell: int | None = None
    """In a notebook, the cell that `line` counts in."""


@dataclass(frozen=True)
class Rewrite:
    """Source code after fixing."""

    code: str
    findings: list[Finding]
    """What the source had to report before it was fixed."""
    fixed: list[Finding]
    """The findings whose fix was applied, at their lines in the original."""
    remaining: list[Finding]
    """What is left to report, at its lines in `code`."""

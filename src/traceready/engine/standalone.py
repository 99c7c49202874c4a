"""The engine for callers that have only a string or a path."""

import os
import warnings
from collections.abc import Iterable
from pathlib import Path

from traceready.engine.rounds import check_text, fix_text
from traceready.engine.selection import Selection, rules_named
from traceready.errors import TracereadyError
from traceready.findings import Finding, Rewrite
from traceready.source import MAX_BYTES, SourceError, decode
from traceready.targets import DEFAULT_TARGETS, TARGETS, parse_targets


def rewrite(
    source: str,
    *,
    targets: str | Iterable[str] | None = None,
    unsafe_fixes: bool = False,
    select: str | Iterable[str] | None = None,
    ignore: str | Iterable[str] = (),
    path: str | os.PathLike[str] | None = None,
) -> Rewrite:
    """Fix source code without running it. No settings are read, and no file is written.

    Args:
        source: The text of a Python file.
        targets: The targets to fix for, as a collection or with commas. "all" may be among them.
            None is as `fix` without `--target`.
        unsafe_fixes: Also apply the fixes that rest on an assumption.
        select: The rules or topics that may run; None for all.
        ignore: The rules or topics that do not run.
        path: Where the code lies, so that the files around it can be read.

    Returns the new code with what was found, fixed and left. Bad input raises `TracereadyError`.
    A rule that fails is left out, with a warning.
    """
    if not isinstance(source, str):
        raise TracereadyError(f"rewrite takes source code as a str, not {type(source).__name__}")
    chosen = None if select is None else rules_named(select)
    selection = Selection(
        DEFAULT_TARGETS if targets is None else parse_targets(targets),
        chosen,
        rules_named(ignore),
        unsafe_fixes,
        are_targets_named=targets is not None,
    )
    label, home = ("<source>", None) if path is None else (os.fspath(path), Path(path).resolve())
    try:
        if len(source) > MAX_BYTES:
            raise SourceError(f"is over {MAX_BYTES // 1_000_000} MB")
        outcome = fix_text(source, selection, path=home, label=label)
    except SourceError as error:
        raise SourceError(_placed(error, label), error.line) from error.__cause__
    for problem in outcome.problems:
        warnings.warn(f"traceready.rewrite: {_placed(problem, label)}", stacklevel=2)
    return outcome.rewrite


def _placed(error: SourceError, label: str) -> str:
    return f"{label}:{error.line}: {error}" if error.line else f"{label}: {error}"


def findings_in(path: str | os.PathLike[str]) -> list[Finding]:
    """A file's findings for every target; none if it cannot be read or parsed."""
    try:
        home = Path(path).resolve()
        text = decode(home.read_bytes())[0]
        return check_text(text, Selection(tuple(TARGETS)), path=home, label=os.fspath(path))
    except (OSError, ValueError, SourceError):
        return []


def findings_at(path: str | os.PathLike[str], line: int) -> list[Finding]:
    return [finding for finding in findings_in(path) if finding.line <= line <= finding.end_line]

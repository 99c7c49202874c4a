"""`traceready check --write-baseline`."""

import os
from collections.abc import Sequence
from pathlib import Path

from traceready.baseline.stored import Baseline
from traceready.batch import Result
from traceready.errors import TracereadyError
from traceready.files import storage
from traceready.interrupts import uninterrupted
from traceready.source import SourceError


def earlier_baseline(name: str) -> Baseline:
    """The baseline to update. Any other file that has content is refused, and so not replaced."""
    path = Path(name)
    is_new = not os.path.exists(path) or (path.is_file() and not path.stat().st_size)
    return Baseline(path) if is_new else Baseline.read(path)


def write_baseline(baseline: Baseline, results: Sequence[Result], searched: Sequence[str]) -> None:
    """Replace the entries of the files and rules that were checked, and keep all others.

    A file that is gone from a folder in `searched` loses its entries.
    """
    folders = {Path(os.path.realpath(name)) for name in searched}
    for path in list(baseline.files):
        if not folders.isdisjoint(path.parents) and not os.path.exists(path):
            del baseline.files[path]
    for result in results:
        if not result.problem:
            ran = {rule.name for rule in result.file.selection.rules()}
            kept = (one for one in baseline.files.get(result.file.path, ()) if one.rule not in ran)
            baseline.files[result.file.path] = (*kept, *result.accepted)
    try:
        with uninterrupted():
            if not baseline.path.exists():
                baseline.path.touch()
            storage.write(baseline.path, baseline.encode(), expected=storage.read(baseline.path))
    except OSError as error:
        raise TracereadyError(f"{baseline.path}: cannot be written: {error.strerror}") from None
    except SourceError as error:
        raise TracereadyError(f"{baseline.path}: {error}") from None

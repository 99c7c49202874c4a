"""Temporary folders that an interrupt cannot leave behind."""

import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from traceready.interrupts import uninterrupted


@contextmanager
def scratch_folder(parent: Path | None = None) -> Iterator[Path]:
    """A hidden folder in `parent`, or else among the system's temporary files."""
    stack = ExitStack()
    try:
        with uninterrupted():
            folder = tempfile.TemporaryDirectory(
                prefix=".traceready-", dir=parent, ignore_cleanup_errors=True
            )
            name = stack.enter_context(folder)
        yield Path(name).resolve()
    finally:
        with uninterrupted():
            stack.close()

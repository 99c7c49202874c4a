"""Tell a person who is waiting for a long call which step it has come to."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

QUIET_SECONDS = 3
_WIDTH = 70
_LISTENER: ContextVar[Callable[[str], None] | None] = ContextVar("listener", default=None)


def announce(step: str) -> None:
    """Name the step that starts now. It is shown only inside `progress_shown`."""
    if listener := _LISTENER.get():
        listener(step)


@contextmanager
def progress_shown() -> Iterator[None]:
    """On a terminal or in a notebook, keep one line up to date once the block has run a while."""
    stream, start, is_shown = sys.stderr, time.monotonic(), False
    is_watched = stream and (stream.isatty() or type(stream).__module__.startswith("ipykernel"))

    def show(step: str) -> None:
        nonlocal is_shown
        if (seconds := time.monotonic() - start) >= QUIET_SECONDS:
            line, is_shown = f"traceready: {step} ({seconds:.0f} s)", True
            print(f"\r{line:{_WIDTH}.{_WIDTH}}", end="", file=stream, flush=True)

    token = _LISTENER.set(show if is_watched else None)
    try:
        yield
    finally:
        _LISTENER.reset(token)
        if is_shown:
            print(f"\r{'':{_WIDTH}}\r", end="", file=stream, flush=True)

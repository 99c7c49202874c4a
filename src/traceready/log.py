"""The `traceready` logger, which tells of the errors that traceready goes on after."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

T = TypeVar("T")

logger = logging.getLogger("traceready")

MUTED = ContextVar("muted", default=False)
"""Whether this thread's output is being hidden."""


@contextmanager
def holding(variable: ContextVar[T], value: T) -> Iterator[None]:
    """Set a context variable for a while."""
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


def swallowed(activity: str, error: BaseException) -> None:
    """Log at DEBUG level that `activity`, such as "copying an input", raised `error`."""
    # Models run with this thread's logging off, which would silence `logger.debug` too.
    if logger.getEffectiveLevel() <= logging.DEBUG:
        caller = sys._getframe(1)
        details = activity, type(error).__name__, str(error).strip().partition("\n")[0]
        place = caller.f_code.co_filename, caller.f_lineno
        text = "went on after an error in %s: %s: %s"
        record = logger.makeRecord(logger.name, logging.DEBUG, *place, text, details, None)
        with holding(MUTED, False):
            logger.handle(record)


@contextmanager
def swallowing(activity: str) -> Iterator[None]:
    """Like `suppress(Exception)`, but log the error."""
    try:
        yield
    except Exception as error:
        swallowed(activity, error)


def show_log() -> None:
    """Print the log on standard error, as `--verbose` asks."""
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("%(name)s: %(message)s"))
    logger.handlers[:], logger.propagate = [handler], False
    logger.setLevel(logging.DEBUG)

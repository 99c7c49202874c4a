"""Hide what one thread prints, logs and warns of, while other threads keep their output."""

import logging
import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from traceready.log import MUTED, holding
from traceready.runtime.overriding import assigned, overridden

PROCESS_LOCK = threading.RLock()
"""Held while anything is changed that all threads share. torch's tracers change much."""


class _WhileMuted:
    """Stands for the pattern in a filter of warnings."""

    def match(self, text: str) -> bool:
        return MUTED.get()


@contextmanager
def quiet() -> Iterator[None]:
    """Hide what tracers and models print, log and warn about in this thread."""
    with PROCESS_LOCK, ExitStack() as stack:
        stack.enter_context(warnings.catch_warnings())
        filters: Any = warnings.filters
        filters.insert(0, ("ignore", _WhileMuted(), Warning, None, 0))
        if not MUTED.get():
            is_enabled = _unless_muted(logging.Logger.isEnabledFor, lambda *_: False)
            stack.enter_context(assigned(logging.Logger, "isEnabledFor", is_enabled))
            for stream in (one for one in (sys.stdout, sys.stderr) if hasattr(one, "__dict__")):
                stack.enter_context(overridden(stream, write=_unless_muted(stream.write, len)))
            stack.enter_context(holding(MUTED, True))
        yield


def _unless_muted(usual: Callable[..., Any], silent: Callable[..., Any]) -> Callable[..., Any]:
    def either(*args: Any) -> Any:
        return (silent if MUTED.get() else usual)(*args)

    return either

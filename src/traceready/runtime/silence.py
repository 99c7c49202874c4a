"""Hide what one thread prints, logs and warns of, while other threads keep their output."""

import logging
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from traceready.log import MUTED, holding
from traceready.runtime.overriding import assigned, overridden
from traceready.runtime.threads import PROCESS_LOCK, is_alone


class _WhileMuted:
    """Stands for the pattern in a filter of warnings."""

    def match(self, text: str) -> bool:
        return MUTED.get()


@contextmanager
def quiet() -> Iterator[None]:
    """Hide what tracers and models print, log and warn about in this thread."""
    with PROCESS_LOCK, ExitStack() as stack:
        if is_alone():  # It also drops the filters that a model adds, or that another thread would.
            stack.enter_context(warnings.catch_warnings())
        filters: Any = warnings.filters
        filters.insert(0, ours := ("ignore", _WhileMuted(), Warning, None, 0))
        stack.callback(lambda: ours in filters and filters.remove(ours))
        if not MUTED.get():
            is_enabled = _unless_muted(logging.Logger.isEnabledFor, lambda *_, **__: False)
            stack.enter_context(assigned(logging.Logger, "isEnabledFor", is_enabled))
            for stream in (one for one in (sys.stdout, sys.stderr) if hasattr(one, "__dict__")):
                stack.enter_context(overridden(stream, write=_unless_muted(stream.write, len)))
            stack.enter_context(holding(MUTED, True))
        yield


def _unless_muted(usual: Callable[..., Any], silent: Callable[..., Any]) -> Callable[..., Any]:
    def either(*args: Any, **kwargs: Any) -> Any:
        return (silent if MUTED.get() else usual)(*args, **kwargs)

    return either

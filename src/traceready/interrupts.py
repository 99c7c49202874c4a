"""Ctrl-C and SIGTERM: both unwind the stack, and neither cuts a clean-up short.

Python runs signal handlers in the main thread alone, so in any other these change nothing.
"""

import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from types import FrameType

_SIGNALS = (signal.SIGINT, signal.SIGTERM)


class _Interrupt(KeyboardInterrupt):
    pass


def interruptible() -> AbstractContextManager[None]:
    """Raise KeyboardInterrupt on either signal, unless the program ignores or handles it itself."""
    defaults = (signal.SIG_DFL, signal.default_int_handler)
    return _handled(_interrupt, [one for one in _SIGNALS if signal.getsignal(one) in defaults])


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Hold either signal back until the block has ended."""
    held: list[int] = []
    # A handler that was not set from Python reads as None, and could not be put back.
    numbers = [one for one in _SIGNALS if signal.getsignal(one) not in (None, signal.SIG_IGN)]
    try:
        with _handled(lambda number, _: held.append(number), numbers):
            yield
    finally:
        for number in held:
            signal.raise_signal(number)


def _interrupt(number: int, frame: FrameType | None) -> None:
    """Raise, unless the stack is unwinding from an earlier signal. `timeout` sends two."""
    error = sys.exception()
    while error and not isinstance(error, _Interrupt):
        error = error.__context__
    if error is None:
        raise _Interrupt


@contextmanager
def _handled(
    handler: Callable[[int, FrameType | None], None], numbers: list[signal.Signals]
) -> Iterator[None]:
    with ExitStack() as stack:
        with suppress(ValueError):  # This is not the main thread.
            for number in numbers:
                stack.callback(signal.signal, number, signal.signal(number, handler))
        yield

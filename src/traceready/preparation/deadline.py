"""Give up a slow check, at a point where that does no harm."""

import sys
import time
from types import FrameType
from typing import Any

from torch import Tensor
from torch.overrides import TorchFunctionMode

SECONDS = 10
"""The CPU time for a round of checks that the user has not asked for."""

_RECURRENT = ("lstm", "gru", "rnn_tanh", "rnn_relu")


class TooSlow(BaseException):
    """The deadline has passed. It is no Exception, so that no model or tracer catches it."""


class Deadline(TorchFunctionMode):
    """Raises TooSlow at the first call on a tensor after `SECONDS` of CPU time, unless waived."""

    is_waived = False
    _end = 0.0

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if any(isinstance(arg, Tensor) for arg in args):  # Others may be restoring a mode.
            self.check()
        if getattr(func, "__name__", "") not in _RECURRENT or sys.getprofile():
            return func(*args, **(kwargs or {}))
        sys.setprofile(self._on_call)  # This one call unrolls into an operator for each step.
        try:
            return func(*args, **(kwargs or {}))
        finally:
            sys.setprofile(None)

    def _on_call(self, frame: FrameType, event: str, _: Any) -> None:
        if event == "call" and frame.f_code.co_name == "__torch_dispatch__":
            self.check()

    def check(self) -> None:
        if self.is_waived:
            return
        self._end = self._end or time.thread_time() + SECONDS  # The first check starts it.
        if time.thread_time() > self._end:
            raise TooSlow

"""A Proxy that can be a Python value where Python insists on one."""

import dis
import operator
import sys
from collections.abc import Iterator
from functools import partialmethod
from types import FrameType
from typing import TYPE_CHECKING, Any

import numpy
import torch
from torch import fx
from torch.fx.proxy import Attribute

from traceready.backends.fx.evaluation import UNKNOWN, is_plain
from traceready.runtime.lines import catches_type_errors

if TYPE_CHECKING:
    from traceready.backends.fx.recording import Recording


class KnownProxy(fx.Proxy):
    """A Proxy that stays symbolic until a test, a loop or a cast asks for its value."""

    def __init__(self, node: fx.Node, recording: "Recording") -> None:
        super().__init__(node, recording.tracer)
        self.recording = recording

    def __getattr__(self, name: str) -> Any:
        value = self.recording.value(self)
        if name.startswith("__") or (value is not UNKNOWN and not _has(value, name)):
            raise AttributeError(f"{type(value).__name__!r} object has no attribute {name!r}")
        attribute = _KnownAttribute(self, name)
        if self.recording.is_literal and name in ("dtype", "device") and value is not UNKNOWN:
            return self.recording.make_static(attribute)  # For `is`, and for `torch.finfo`.
        return attribute

    def __bool__(self) -> bool:
        return self.recording.truth(self)

    def __len__(self) -> int:
        return self.recording.length(self)

    def __iter__(self) -> Iterator[Any]:
        count = _unpacked_count(sys._getframe(1))
        if count is None or self.recording.has_length(self):
            count = len(self)
        return (self[index] for index in range(count))  # type: ignore[index]

    def __int__(self) -> int:
        return int(self.recording.make_static(self))

    def __float__(self) -> float:
        return float(self.recording.make_static(self, sys._getframe(1)))

    def __index__(self) -> int:
        value = self.recording.value(self)
        if not isinstance(value, int):  # torch asks this of any argument, to choose an overload.
            raise TypeError(self.recording.refusal(value))
        return int(self.recording.make_static(self, sys._getframe(1)))

    def __hash__(self) -> int:
        is_key = is_plain(self.recording.value(self))
        if is_key and catches_type_errors(sys._getframe(1)):
            raise TypeError("a traced size has no hash")  # As under export. einops then goes on.
        return hash(self.recording.make_static(self)) if is_key else id(self)

    def __array__(self, *args: Any, **kwargs: Any) -> Any:
        return numpy.array(self.recording.make_static(self), *args, **kwargs)

    def __round__(self, *digits: int) -> Any:
        return self.recording.call(round, self, *digits)

    def __divmod__(self, other: Any) -> Any:
        return self // other, self % other

    def __setitem__(self, index: Any, value: Any) -> None:
        self.recording.call(operator.setitem, self, index, value)

    def __format__(self, spec: str) -> str:
        value = self.recording.value(self)
        if self.recording.is_literal and is_plain(value):  # It may name an attribute.
            return format(self.recording.make_static(self), spec)
        return repr(self)

    def _update(self, name: str, other: Any) -> Any:
        """`self += other`. FX makes it `self + other`, which an alias of the tensor would miss."""
        if self.recording.is_literal and isinstance(self.recording.value(self), torch.Tensor):
            return getattr(self, name)(other)
        return NotImplemented

    __iadd__ = partialmethod(_update, "add_")
    __isub__ = partialmethod(_update, "sub_")
    __imul__ = partialmethod(_update, "mul_")
    __itruediv__ = partialmethod(_update, "div_")


class _KnownAttribute(KnownProxy, Attribute):
    def __init__(self, root: KnownProxy, name: str) -> None:
        Attribute.__init__(self, root, name)
        self.recording = root.recording


def _unpacked_count(frame: FrameType) -> int | None:
    """The number of targets, if the frame is running `a, b = ...`."""
    step = next(s for s in dis.get_instructions(frame.f_code) if s.offset >= frame.f_lasti)
    return int(step.argval) if step.opname == "UNPACK_SEQUENCE" else None


def _has(value: Any, name: str) -> bool:
    return hasattr(type(value), name) or name in getattr(value, "__dict__", ())

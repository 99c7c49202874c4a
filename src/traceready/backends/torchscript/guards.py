"""Guards for `jit.trace`, which otherwise keeps no record of a value that Python took from it."""

import dis
import functools
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from types import FrameType
from typing import Any

import torch
from torch import nn
from torch.overrides import TorchFunctionMode

from traceready.backends.torchscript.private import outside_trace
from traceready.preparation import Preparation
from traceready.runtime import Location, Locator
from traceready.runtime.lines import keys_watched, only_shows
from traceready.runtime.nodes import guard_message, writes_in_place
from traceready.runtime.private import flatten

_CASTS = {"__int__", "__index__", "__float__", "__array__", "item", "tolist", "numpy"}
_TEXTS = {"__format__", "__repr__"}
_CONSTRUCTORS = {"tensor", "as_tensor", "new_tensor"}
_TORCH = Path(torch.__file__).parent
_DISPATCHERS = {str(_TORCH / "overrides.py"), str(_TORCH / "_tensor.py"), __file__}
_COMPARISONS = ("COMPARE_OP", "IS_OP", "CONTAINS_OP")


def _same_truth(value: torch.Tensor, seen: bool, message: str) -> torch.Tensor:
    if bool(value) != seen:
        raise AssertionError(message)
    return value


def _same_value(value: torch.Tensor, seen: torch.Tensor, message: str) -> torch.Tensor:
    if not torch.equal(value.nan_to_num(), seen.to(value.device).nan_to_num()):
        raise AssertionError(message)
    return value


def _same_rank(value: torch.Tensor, seen: int, message: str) -> torch.Tensor:
    if value.dim() != seen:
        raise AssertionError(message)
    return value


def _same_dtype(value: torch.Tensor, seen: torch.Tensor, message: str) -> torch.Tensor:
    if value.dtype != seen.dtype:
        raise AssertionError(message)
    return value


@functools.cache
def _scripted(check: Callable[..., torch.Tensor]) -> Any:
    """A trace keeps the call of a scripted function that can raise."""
    with outside_trace(), warnings.catch_warnings(action="ignore"):
        return torch.jit.script(check)


class Guards(TorchFunctionMode):
    """Adds a guard for each value that leaves the trace."""

    def __init__(self, model: nn.Module, preparation: Preparation) -> None:
        super().__init__()
        self.model, self.preparation = model, preparation
        self._locator = Locator(model)
        self._shapes: dict[int, tuple[torch.Size, torch.Tensor]] = {}
        self._sizes: dict[int, Any] = {}
        """The tensors that are Python numbers in eager: sizes, and what is computed from them."""

    @contextmanager
    def active(self) -> Iterator[None]:
        names = {"len": self._len, "isinstance": self._isinstance, "range": self._range}
        replaced = self.preparation.builtins_replaced(self.model, names)
        with replaced, keys_watched(torch.Tensor, self._key), self:
            yield

    def _key(self, value: torch.Tensor) -> int | None:
        if id(value) not in self._sizes or not (place := self._locator.here()[0]):
            return None
        with warnings.catch_warnings(action="ignore"):
            self._values(place, value)
            with outside_trace():
                return hash(value.item())

    def _isinstance(self, value: Any, kinds: Any) -> bool:
        """A size is a tensor in a trace, yet code that asks must get eager's answer."""
        if id(value) not in self._sizes or isinstance(value, kinds):
            return isinstance(value, kinds)
        return isinstance(0.0 if value.is_floating_point() else 0, kinds)

    def _len(self, value: Any) -> int:
        if id(value) in self._shapes:
            return self._shapes[id(value)][1].dim()  # Passes through this mode.
        return len(value)

    def _range(self, *bounds: Any) -> range:
        """The items of `range(0, n, 32)` depend only on how many there are, so that is guarded."""
        if len(bounds) == 3 and [type(bound) for bound in bounds] == [int, torch.Tensor, int]:
            start, stop, step = bounds
            if step > 0:
                return range(start, start + int((stop - start + step - 1) // step) * step, step)
        return range(*bounds)

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(func, "__name__", "")
        name = func.__self__.__name__ if name == "__get__" else name
        if args and id(args[0]) in self._sizes and writes_in_place(func, {}):
            args = (args[0].clone(), *args[1:])  # In eager, `n += 1` leaves other names of n alone.
            self._sizes[id(args[0])] = args[0]
        if name.startswith("conv_transpose"):  # It freezes the padding that `output_size` sets.
            self._values(self._locator.here()[0], *(leaf for _, leaf in flatten(args[3:])[0]))
        guard = self._guard_for(name, args) if args else None
        if guard is None or not _is_asked_by_model(caller := _caller()):
            result = func(*args, **(kwargs or {}))
            if name in ("shape", "size") and isinstance(result, torch.Size):
                self._shapes[id(result)] = result, args[0]
                self._sizes |= {id(size): size for size in result}
            elif name in ("size", "numel") or self._is_computed_from_sizes(result, args):
                self._sizes[id(result)] = result
            return result
        with warnings.catch_warnings(action="ignore"):
            result = func(*args, **(kwargs or {}))
            is_test = name != "dtype" or _compares(caller)
            if is_test and (place := self._locator.here()[0]) and not only_shows(place):
                guard(place, result)
        return result

    def _is_computed_from_sizes(self, result: Any, args: Any) -> bool:
        tensors = [one for one in args if isinstance(one, torch.Tensor)]
        are_sizes = bool(tensors) and all(id(one) in self._sizes for one in tensors)
        return are_sizes and isinstance(result, torch.Tensor) and result.dim() == 0

    def _guard_for(self, name: str, args: Any) -> Callable[[Location, Any], None] | None:
        subject = args[-1] if name in _CONSTRUCTORS else args[0]
        if name in _CONSTRUCTORS and isinstance(subject, list | tuple):
            inside = [leaf for _, leaf in flatten(list(subject))[0] if torch.is_tensor(leaf)]
            return lambda place, _: self._values(place, *inside)
        if not isinstance(subject, torch.Tensor):
            return None
        if name in _CASTS or name == "tensor" or (name in _TEXTS and id(subject) in self._sizes):
            return lambda place, _: self._values(place, subject)
        if name in ("nbytes", "stride"):
            return lambda place, _: self._values(place, *subject.shape[name == "stride" :])
        if name in ("__len__", "__iter__"):
            return lambda place, _: self._values(place, subject.shape[0])
        if name == "__bool__":
            return lambda place, seen: self._add(place, _same_truth, subject, seen, "a test is")
        if name in ("dim", "ndim", "ndimension"):
            return lambda place, seen: self._add(place, _same_rank, subject, seen, "a rank is")
        if name in ("dtype", "is_floating_point"):
            return lambda place, _: self._dtype(place, subject)
        return None

    def _values(self, place: Location | None, *tensors: Any) -> None:
        for tensor in filter(torch.is_tensor, tensors):
            with outside_trace():
                seen = tensor.detach().clone()
            self._add(place, _same_value, tensor, seen, "a value is")

    def _dtype(self, place: Location, tensor: torch.Tensor) -> None:
        with outside_trace():
            sample = torch.empty(0, dtype=tensor.dtype)
        self._add(place, _same_dtype, tensor, sample, "a dtype is")

    def _add(self, place: Location | None, check: Any, value: Any, seen: Any, claim: str) -> None:
        with outside_trace():
            shown = seen.dtype if check is _same_dtype else seen
            if isinstance(shown, torch.Tensor):
                shown = shown.tolist() if shown.numel() <= 8 else f"as it was (sum {shown.sum()})"
        self.preparation.report_guard(f"{claim} {shown}", place)
        _scripted(check)(value, seen, guard_message(f"{claim} {shown}", place))


def _caller() -> FrameType:
    frame = sys._getframe(1)
    while frame.f_back and frame.f_code.co_filename in _DISPATCHERS:
        frame = frame.f_back
    return frame


def _is_asked_by_model(caller: FrameType) -> bool:
    """torch's own layers ask for sizes only to check their arguments."""
    code = caller.f_code
    return code is torch._assert.__code__ or not Path(code.co_filename).is_relative_to(_TORCH)


def _compares(frame: FrameType) -> bool:
    """Whether the running line has a comparison. Other lines just pass a dtype on."""
    steps = dis.get_instructions(frame.f_code)
    on_line = [s for s in steps if s.positions and s.positions.lineno == frame.f_lineno]
    return any(step.opname in _COMPARISONS for step in on_line)

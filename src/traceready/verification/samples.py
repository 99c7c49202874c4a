"""What several real calls of a model show: which axes go together, and which integers are valid."""

from collections.abc import Container, Iterable, Mapping, Sequence
from itertools import islice
from typing import Any

import torch
from torch import nn

from traceready.errors import TracereadyError
from traceready.runtime import Call
from traceready.runtime.call import Axis
from traceready.verification.values import fresh_like, is_mask, stretched

_MOST_BATCHES, _CACHE_NOISE = 8, 0.2


def calls_of(model: nn.Module, given: Iterable[Any]) -> list[Call]:
    """All of a list, and the first few of any other iterable, such as a data loader."""
    if isinstance(given, torch.Tensor | Mapping | str) or not isinstance(given, Iterable):
        raise TracereadyError(f"inputs must be a list of calls, got {type(given).__name__}")
    some = given if isinstance(given, list | tuple) else islice(given, _MOST_BATCHES)
    return [one if isinstance(one, Call) else Call.of(model, one) for one in some]


def example_and_others(
    model: nn.Module, args: Any, kwargs: Mapping[str, Any] | None, inputs: Iterable[Any]
) -> tuple[Call, list[Call]]:
    """Without arguments, the example is the first of `inputs` that has the fewest sizes of 1."""
    others = calls_of(model, inputs)
    is_given = kwargs or not (args is None or (isinstance(args, tuple) and not args))
    if is_given or not others:
        return Call.of(model, () if args is None else args, kwargs), others
    example = min(others, key=lambda call: sum(size < 2 for size in call.sizes.values()))
    return example, [call for call in others if call is not example]


class Samples:
    """The example, and those of the other calls that have the same axes."""

    def __init__(self, example: Call, others: Sequence[Call], cached: Container[str]) -> None:
        """`cached` names the tensors that the model itself has computed, in an earlier step."""
        self._cached = cached
        axes = example.sizes.keys()
        self._calls = [example, *(call for call in others if call.sizes.keys() == axes)]
        sizes = [call.sizes for call in self._calls]
        self.history = {axis: tuple(one[axis] for one in sizes) for axis in axes}
        """The size of each axis in each call."""
        self._tensors = [call.tensors for call in self._calls]
        self._bounds = {name: self._bound(name) for name in example.tensors}

    def varies(self, axis: Axis) -> bool:
        return len(set(self.history[axis])) > 1

    def _integers(self, name: str) -> list[torch.Tensor]:
        """The tensor in each call, if it holds numbers such as ids or lengths."""
        each = [tensors[name] for tensors in self._tensors]
        if len(each) < 2 or not all(map(torch.Tensor.numel, each)) or all(map(is_mask, each)):
            return []
        is_whole = all(t.dtype in (torch.int32, torch.int64) and not t.is_sparse for t in each)
        return each if is_whole else []

    def _bound(self, name: str) -> tuple[Axis, int] | None:
        """An axis whose size the largest value has followed, and how far it has stayed below."""
        peaks = [int(tensor.max()) for tensor in self._integers(name)]
        fits = []
        for axis, sizes in self.history.items() if len(set(peaks)) > 1 else ():
            gaps = [size - peak for size, peak in zip(sizes, peaks, strict=True)]
            is_near = all(0 <= 2 * gap <= size for gap, size in zip(gaps, sizes, strict=True))
            if is_near and self.varies(axis):
                fits.append((sum(gaps), axis, min(*gaps, 1)))
        return min(fits)[1:] if fits else None

    def fresh(
        self, name: str, sizes: Mapping[Axis, int], scale: float, generator: torch.Generator
    ) -> torch.Tensor:
        """New values for one tensor of a call with these sizes."""
        own = self._tensors[0][name]
        shape = [sizes[name, axis] for axis in range(own.dim())]
        if (bound := self._bounds[name]) and 0 not in shape:  # Lengths keep their order.
            peak, source = max(sizes[bound[0]] - bound[1], 0), stretched(own.cpu(), shape)
            scaled = (source.double() * peak / max(int(source.max()), 1)).ceil()
            return torch.where(source > 0, scaled, source).to(own)
        if name in self._cached and own.is_floating_point() and own.numel():
            # Values unlike the model's own can make a deep one chaotic, so that rounding decides.
            factors = 1 + _CACHE_NOISE * torch.randn(shape, generator=generator)
            return (stretched(own.cpu(), shape) * factors).to(own)
        if each := self._integers(name):
            own = torch.cat([tensor.flatten().to(own) for tensor in each])
        return fresh_like(own, shape, scale, generator)

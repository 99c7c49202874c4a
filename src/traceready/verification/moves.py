"""Ways to change the values of an input that are likely to turn a test on them."""

from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import torch

from traceready.runtime import Call
from traceready.verification.values import fresh_like, is_mask

_MOST_ALONE = 3
_MOST_CONSTANTS = 3


class Move(NamedTuple):
    """A family of inputs. If there are several `stops`, any position between them is one too."""

    label: Callable[[float], str]
    make: Callable[[float], Call]
    stops: Sequence[float] = (1.0,)
    """Where to try it. At 0 it gives the input that it started from."""


class Moves:
    """The moves from one input. With `is_bold`, integers may leave the range that they have."""

    def __init__(self, call: Call, constants: Collection[int], is_bold: bool, seed: int) -> None:
        self.call, self.constants, self.is_bold = call, constants, is_bold
        self.generator = torch.Generator().manual_seed(seed)
        tensors = {n: t for n, t in call.tensors.items() if t.numel() and t.layout == torch.strided}
        self.masks = [name for name, tensor in tensors.items() if is_mask(tensor)]
        self.integers = [
            n
            for n, t in tensors.items()
            if _is_integer(t) and (n not in self.masks or t.numel() == 1)
        ]
        self.signals = [
            name
            for name, tensor in tensors.items()
            if tensor.is_floating_point() and name not in self.masks
        ]

    def near(self) -> Iterator[Move]:
        """The likeliest first."""
        for name in self.masks[:_MOST_ALONE]:
            yield from self._of_mask(name)
        if self.signals:
            yield self._scaling(self.signals, (3, -3, 6, -6))
            yield self._shifting(self.signals, (2, -2))
            yield self._fixed("zeros", self.signals, torch.zeros_like)
        for name in self.integers[:_MOST_ALONE]:
            yield from self._of_integers(name)
        if varied := [*self.signals, *self.integers]:
            yield self._fixed("equal rows", varied, _equal_rows)

    def far(self) -> Iterator[Move]:
        """Those for tests that the near ones have not turned."""
        if not self.signals:
            return
        for name in self.signals[:_MOST_ALONE] if len(self.signals) > 1 else ():
            yield self._scaling([name], (4, -4))
            yield self._shifting([name], (3, -3))
        yield self._scaling(self.signals, (10, -10, 15, -15, 22, -22))
        yield self._shifting(self.signals, (30, -30))
        yield self._fixed("the other sign", self.signals, torch.neg)
        yield self._fixed("no negative values", self.signals, torch.abs)
        yield self._fixed("ones", self.signals, torch.ones_like)
        for value in (0.0, torch.nan, torch.inf):
            yield self._fixed(f"one {value:g}", self.signals, partial(_first_set, value=value))

    def random(self) -> Move:
        """Fresh values of some scale, which for every other draw have little variety."""
        power, pick = torch.randn(2, generator=self.generator).tolist()

        def fresh(tensor: torch.Tensor) -> torch.Tensor:
            scale = 2 ** (2 * power) if tensor.is_floating_point() else 1
            values = fresh_like(tensor, tensor.shape, scale, self.generator)
            return _equal_rows(values) if pick > 0 else values

        names = dict.fromkeys([*self.signals, *self.integers])
        return self._fixed("random values", list(names), fresh)

    def _changed(self, names: list[str], change: Callable[[torch.Tensor], torch.Tensor]) -> Call:
        tensors = self.call.tensors
        return self.call.with_leaves({name: change(tensors[name].detach()) for name in names})

    def _fixed(
        self, label: str, names: list[str], change: Callable[[torch.Tensor], torch.Tensor]
    ) -> Move:
        return Move(
            lambda _: f"{label} in {_listed(names)}", lambda _: self._changed(names, change)
        )

    def _scaling(self, names: list[str], powers: Sequence[float]) -> Move:
        return Move(
            lambda power: f"{_listed(names)} times {2**power:.3g}",
            lambda power: self._changed(names, lambda tensor: tensor * 2.0**power),
            powers,
        )

    def _shifting(self, names: list[str], steps: Sequence[float]) -> Move:
        return Move(
            lambda step: f"{_listed(names)} shifted {'up' if step > 0 else 'down'}",
            lambda step: self._changed(names, lambda tensor: tensor + step * _size(tensor)),
            steps,
        )

    def _of_mask(self, name: str) -> Iterator[Move]:
        mask = self.call.tensors[name]
        values = mask.unique().tolist() if mask.is_floating_point() else [0, 1]
        for one, other in (values[:2], values[1::-1]):
            yield self._fixed(f"only {one:g}", [name], partial(torch.full_like, fill_value=one))
            single = _first_set(torch.full_like(mask, other), one)
            yield self._fixed(f"a single {one:g}", [name], single.type_as)

    def _of_integers(self, name: str) -> Iterator[Move]:
        tensor = self.call.tensors[name]
        low, high = int(tensor.min()), int(tensor.max())
        tested = sorted(self.constants, key=abs)[:_MOST_CONSTANTS]
        values = [*tested, 0, 1, high, low, *(one + by for one in tested for by in (1, -1)), 2, 3]
        limits = torch.iinfo(tensor.dtype)
        least, most = (limits.min, limits.max) if self.is_bold else (low, high)
        for value in dict.fromkeys(values):
            # A negative number is a marker, which only a model that tests for it can take.
            if least <= value <= most and (value >= min(low, 0) or value in tested):
                fill = partial(torch.full_like, fill_value=value)
                yield self._fixed(f"only {value}", [name], fill)
                if tensor.numel() > 1 and value in tested:
                    yield self._fixed(f"one {value}", [name], partial(_first_set, value=value))


def _listed(names: list[str]) -> str:
    return ", ".join(names) if len(names) <= _MOST_ALONE else "the inputs"


def _is_integer(tensor: torch.Tensor) -> bool:
    return not (tensor.is_floating_point() or tensor.is_complex() or tensor.dtype == torch.bool)


def _size(tensor: torch.Tensor) -> float:
    return float(tensor.double().abs().nan_to_num(0, 0, 0).mean()) or 1.0


def _first_set(tensor: torch.Tensor, value: float) -> torch.Tensor:
    changed = tensor.clone(memory_format=torch.contiguous_format)
    changed.view(-1)[0] = value
    return changed


def _equal_rows(tensor: torch.Tensor) -> torch.Tensor:
    """The first vector of features, or the first id, in every place: a router sends all one way."""
    kept = int(tensor.is_floating_point())
    return tensor[(0,) * max(tensor.dim() - kept, 0)].expand(tensor.shape).clone()

"""From one example, derive inputs that a frozen size, value or branch cannot survive."""

from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations, islice
from operator import add
from typing import Literal, Self

import torch
from torch import nn

from traceready.errors import TracereadyError, is_out_of_memory
from traceready.log import swallowed
from traceready.runtime import Axes, Call, Dims, as_dims, copy_model, sandbox, working_on
from traceready.runtime.axes import allows
from traceready.runtime.bounds import EagerInBounds
from traceready.runtime.call import VALUE, Axis
from traceready.runtime.conditions import Sizes
from traceready.runtime.copying import on
from traceready.verification.devices import CPU
from traceready.verification.placing import rejection
from traceready.verification.samples import Samples
from traceready.verification.values import is_mask

Dynamic = Literal["auto", "batch", "none"] | Axes


@dataclass(frozen=True)
class Probe:
    """One input to replay."""

    label: str
    call: Call
    resized: tuple[Axis, ...] = ()
    """The axes whose size is not the example's."""
    other_form: bool = False
    """Whether it differs from the example in more than the values of its tensors."""

    @classmethod
    def of(cls, label: str, call: Call, example: Call) -> Self:
        """`call`, with the ways in which it differs from the example."""
        before, after = example.tensors, call.tensors
        resized = tuple(
            (name, axis)
            for name, tensor in before.items()
            if name in after and after[name].dim() == tensor.dim()
            for axis, size in enumerate(after[name].shape)
            if size != tensor.shape[axis]
        )
        counts = [(name, VALUE) for name in example.numbers]
        resized += tuple(axis for axis in counts if call.sizes.get(axis) != example.sizes[axis])
        return cls(label, call, resized, _form(call) != _form(example))

    def __str__(self) -> str:
        return f"{self.label} ({self.call})"


@dataclass(frozen=True)
class ArmProbe(Probe):
    """A probe whose values were chosen to take an arm that no other input takes."""


@dataclass(frozen=True)
class Probes:
    """The inputs to replay, starting with the example, and the axes that vary among them."""

    inputs: tuple[Probe, ...]
    axes: Dims


def derive_inputs(
    model: nn.Module,
    example: Call,
    *,
    dynamic: Dynamic = "auto",
    extra: Sequence[Call] = (),
    limit: int | None = None,
    seed: int = 0,
) -> Probes:
    """Find inputs that `model` accepts, by running a copy of it in its present mode.

    `dynamic` says which axes to vary. `limit` caps the derived inputs, the most telling first.
    Sizes are guessed on the CPU. Of a model that runs on a GPU only, just the batch size is.
    """
    device = example.device_with(model)
    with working_on(example, model):
        if device != CPU and rejection(model, example, CPU) is None:
            model, example = on(model, CPU), example.to(CPU)
        elif device != CPU and dynamic == "auto":
            dynamic = "batch"
        found = Prober(model, example, dynamic, seed, extra).derive(extra, limit)
    inputs = (replace(probe, call=probe.call.to(device)) for probe in found.inputs)
    return replace(found, inputs=tuple(inputs))


def _form(call: Call) -> dict[str, object]:
    return {
        name: (leaf.shape, leaf.dtype) if isinstance(leaf, torch.Tensor) else _plain(leaf)
        for name, leaf in call.leaves.items()
    }


def _plain(leaf: object) -> object:
    return leaf if isinstance(leaf, int | float | str | None) else type(leaf)


def _larger(size: int) -> list[int]:
    """Sizes to try: first a distant odd one, which exposes padding and rounding; then multiples."""
    return [(size + size // 2 + 1) | 1, 2 * size, 3 * size, 4 * size]


def _smaller(size: int) -> list[int]:
    return [other for other in dict.fromkeys([size * 2 // 3, size // 2]) if other > 1]


class Prober:
    """Tries other sizes on a copy of the model, and learns which axes are tied to which."""

    def __init__(
        self,
        model: nn.Module,
        example: Call,
        dynamic: Dynamic,
        seed: int,
        real: Sequence[Call] = (),
        cached: Container[str] = (),
    ) -> None:
        """`real` are further calls that the model is known to accept. See `Samples`."""
        self.declared = None if isinstance(dynamic, str) else as_dims(dynamic, example)
        if self.declared is None and dynamic not in ("auto", "batch", "none"):
            choices = "auto, batch, none or axes by name"
            raise TracereadyError(f"dynamic must be {choices}, got {dynamic!r}")
        self.model, self.example, self.dynamic = copy_model(model), example, dynamic
        self.generator = torch.Generator().manual_seed(seed)
        self.sizes, self.samples = example.sizes, Samples(example, real, cached)
        self.groups: list[list[Axis]] = []
        """The sets of axes that were found to change together."""
        self.sums: dict[Axis, tuple[Axis, Axis]] = {}
        """The axes that are as long as two others together."""
        self.unrun: list[Call] = []
        """The inputs on which the model ran out of memory."""
        self._alone: dict[Axis, bool] = {}

    def derive(self, extra: Sequence[Call | Probe] = (), limit: int | None = None) -> Probes:
        """See `derive_inputs`."""
        example = self.example
        derived = list(islice(self.probes(self._free_axes()), limit))
        given = [
            one if isinstance(one, Probe) else Probe.of(f"your input {number}", one, example)
            for number, one in enumerate(extra, 1)
        ]
        axes = {name: dict(dims) for name, dims in (self.declared or {}).items()}
        for name, axis in (axis for probe in (*derived, *given) for axis in probe.resized):
            axes.setdefault(name, {}).setdefault(axis, torch.export.Dim.AUTO)
        ordered = {n: dict(sorted(axes[n].items())) for n in example.leaves if n in axes}
        return Probes((Probe("the example", example), *derived, *given), ordered)

    def _free_axes(self) -> list[Axis]:
        """The axes to vary, leading ones first. A later axis of size 1 broadcasts, so it stays."""
        if self.declared is not None:
            return [(name, axis) for name, axes in self.declared.items() for axis in axes]
        leading = [axis for axis in self.sizes if axis[1] == 0 and self.dynamic != "none"]
        if self.dynamic != "auto":
            return [axis for axis in leading if self.sizes[axis] == self.sizes[leading[0]]]
        inner = (axis for axis in self.sizes if axis[1])
        return leading + [a for a in inner if self.sizes[a] > 1 or self.samples.varies(a)]

    def _find_sums(self, free: list[Axis]) -> None:
        """Keep each sum of the example for which both parts can grow along with the whole."""
        for whole, *parts in possible_sums(self.samples.history, free):
            is_part = any(whole in pair for pair in self.sums.values())
            if is_part or not self.sums.keys().isdisjoint([whole, *parts]):
                continue
            self.sums[whole] = parts[0], parts[1]
            left = [axis for axis in free if axis not in self.sums]
            if not all(self._grow(part, left, []) for part in parts if part in free):
                del self.sums[whole]

    def are_tied(self, first: Axis, second: Axis) -> bool:
        """Whether two axes have the same size in each call that the model is meant for."""
        if self.samples.history[first] != self.samples.history[second]:
            return False
        if first in self.sums or second in self.sums:
            return self.sums.get(first) == self.sums.get(second)
        if not any(first in axes and second in axes for axes in self.groups):
            return False
        return self.samples.varies(first) or not (self._is_alone(first) or self._is_alone(second))

    def _is_alone(self, axis: Axis) -> bool:
        """Whether it can shrink and grow by itself. A model may pad a mask, but that is no use."""
        if axis not in self._alone:
            group = next(axes for axes in self.groups if axis in axes)
            tensors = self.example.tensors
            has_mask = any(is_mask(tensors[name]) for name, _ in group if name in tensors)
            size = self.sizes[axis]
            tries = (self.attempt("", {axis: other}) for other in (2 * size, max(size // 2, 2)))
            self._alone[axis] = not has_mask and all(tries)
        return self._alone[axis]

    def untied(self) -> Iterator[Call]:
        """For each sum, an input that breaks it, in case it holds in the example only by chance."""
        for whole in self.sums:
            sizes = ({whole: self.sizes[whole] + by} for by in (1, -1))
            yield from (probe.call for probe in map(self.attempt, ("", ""), sizes) if probe)

    def probes(self, free: list[Axis]) -> Iterator[Probe]:
        self._find_sums(free)
        groups = list(self._groups([axis for axis in free if axis not in self.sums]))
        self.groups = [axes for axes, _ in groups]
        singles = [probe for _, probe in groups]
        yield from singles[:1]
        if len(groups) > 1:
            together = self._distinct(groups) or self.attempt(
                "other sizes", {axis: _size(probe, axis) for axes, probe in groups for axis in axes}
            )
            yield from filter(None, [together])
        yield Probe("a second call on the example", self.example)
        for label, scale in (("large values", 100), ("small values", 0.01), ("fresh values", 1)):
            yield from filter(None, [self.attempt(label, {}, scale)])
        yield from singles[1:]
        for axes, probe in groups:
            size, taken = self.sizes[axes[0]], _size(probe, axes[0])
            wanted = [[2 * size + 1], _smaller(size)] if axes[0][1] == 0 else [_smaller(size)]
            for sizes in wanted:
                yield from filter(None, [self._first(axes, [n for n in sizes if n != taken])])
        yield from filter(None, [self.attempt("negative values", {}, -1)])

    def _groups(self, free: list[Axis]) -> Iterator[tuple[list[Axis], Probe]]:
        """Sets of axes that can change together, each with an input in which they have."""
        left = list(free)
        tried: list[list[Axis]] = []
        for axis in free:
            if axis in left and (found := self._grow(axis, left, tried)):
                left = [other for other in left if other not in found[0]]
                yield found

    def _grow(
        self, axis: Axis, left: list[Axis], tried: list[list[Axis]]
    ) -> tuple[list[Axis], Probe] | None:
        """Change `axis` along with the first guess at its companions that the model accepts."""
        size = self.sizes[axis]
        sizes = [2 * size, 3 * size] if axis[1] == 0 else _larger(size)
        for companions in self._companions(axis, left):
            if companions not in tried:
                tried.append(companions)
                axes = sorted(companions, key=lambda other: other != axis)
                if probe := self._first(axes, sizes + _smaller(size) + self._bounds(axis)):
                    return axes, probe
        return None

    def _companions(self, axis: Axis, left: list[Axis]) -> list[list[Axis]]:
        """Guesses at which axes are tied to `axis`: as ids and their mask are, or in proportion,
        as the levels of a feature pyramid are."""
        history = self.samples.history
        alike = [other for other in left if history[other] == history[axis]]
        ranks = {name: getattr(leaf, "ndim", 0) for name, leaf in self.example.leaves.items()}
        from_end = axis[1] - ranks[axis[0]]
        return [
            *[alike] * self.samples.varies(axis),
            [other for other in alike if other[1] == axis[1]],
            [other for other in alike if other[1] - ranks[other[0]] == from_end],
            [axis],
            [other for other in alike if other[1] > 0 or other == axis],
            alike,
            [other for other in left if other[1] == axis[1]],
            [other for other in left if min(other[1], axis[1]) > 1 or other == axis],
        ]

    def _bounds(self, axis: Axis) -> list[int]:
        """The ends of a declared range, which may be too narrow for any other guess."""
        dim = (self.declared or {}).get(axis[0], {}).get(axis[1])
        ends = (getattr(dim, "max", None), getattr(dim, "min", None))
        size = self.sizes[axis]
        return [end for end in ends if isinstance(end, int) and 0 < end < 4 * size and end != size]

    def _distinct(self, groups: list[tuple[list[Axis], Probe]]) -> Probe | None:
        """Change every group at once, to sizes that differ from one another."""
        sizes: Sizes = {}
        for axes, probe in groups:
            size, old = _size(probe, axes[0]), self.sizes[axes[0]]
            if axes[0][1] == 0:
                size = old + 1 if old > 1 else 3  # Keeps the largest input small.
            while size in sizes.values():
                size += 2 if size % old else old
            sizes |= self._scaled(axes, size)
        return self.attempt("other sizes", sizes)

    def _first(self, axes: list[Axis], sizes: list[int]) -> Probe | None:
        label = "another batch size" if axes[0][1] == 0 else "another size"
        attempts = (self.attempt(label, self._scaled(axes, size)) for size in dict.fromkeys(sizes))
        return next(filter(None, attempts), None)

    def _scaled(self, axes: list[Axis], size: int) -> Sizes:
        """`size` for the first axis, and the same proportion for the others."""
        first = self.sizes[axes[0]]
        return {axis: self.sizes[axis] * size // first if first else size for axis in axes}

    def free_sizes(self, call: Call) -> Sizes:
        """The sizes of a call, without those that follow from others."""
        return {axis: size for axis, size in call.sizes.items() if axis not in self.sums}

    def completed(self, sizes: Mapping[Axis, int]) -> Sizes:
        """The size of every axis: as given, else the sum of its parts, else as in the example."""
        known = self.sizes | dict(sizes)
        return known | {
            whole: known[a] + known[b] for whole, (a, b) in self.sums.items() if whole not in sizes
        }

    def allows(self, sizes: Mapping[Axis, int]) -> bool:
        """Whether the sizes keep to what the user has declared."""
        return self.declared is None or allows(self.declared, self.completed(sizes))

    def resized(self, sizes: Mapping[Axis, int], scale: float = 1) -> Call | None:
        """An input with fresh values and these sizes, if they are allowed."""
        if not self.allows(sizes):
            return None
        sizes, example = self.completed(sizes), self.example
        tensors = {n: self.samples.fresh(n, sizes, scale, self.generator) for n in example.tensors}
        return example.with_leaves(tensors | {n: sizes[n, VALUE] for n in example.numbers})

    def attempt(self, label: str, sizes: Mapping[Axis, int], scale: float = 1) -> Probe | None:
        """The same as a probe, if the model accepts it."""
        if (call := self.resized(sizes, scale)) is None:
            return None
        try:
            with sandbox(0), torch.no_grad(), EagerInBounds():
                call.clone().apply(self.model)
        except Exception as error:
            swallowed(f"trying {call} on the original", error)
            if is_out_of_memory(error):
                self.unrun.append(call)
            return None
        return Probe.of(label, call, self.example)


def possible_sums(
    history: Mapping[Axis, tuple[int, ...]], free: list[Axis]
) -> Iterator[tuple[Axis, Axis, Axis]]:
    """Axes as long as two others together, in three tensors, like a mask over old and new tokens.

    `history` has the sizes in each known call. Of the parts that look alike, such as the layers
    of a cache, one stands for all.
    """
    parts = [axis for axis, sizes in history.items() if axis[1] and (axis in free or sizes[0] == 1)]
    kinds = {(history[axis], axis[1]): axis for axis in reversed(parts) if history[axis][0]}
    for whole in (axis for axis in free if axis[1]):
        for first, second in combinations(reversed(kinds.values()), 2):
            is_apart = len({whole[0], first[0], second[0]}) == 3
            is_sum = history[whole] == tuple(map(add, history[first], history[second]))
            if is_apart and is_sum and (first in free or second in free):
                yield whole, first, second


def _size(probe: Probe, axis: Axis) -> int:
    return probe.call.sizes[axis]

"""Find the cache that one call of a model hands to the next, and make the calls of a few steps."""

from collections.abc import Collection, Iterator
from dataclasses import replace
from functools import cached_property
from itertools import combinations, islice
from typing import Any

import torch
from torch import nn

from traceready.runtime import Call
from traceready.runtime.call import VALUE, Axis, argument_of
from traceready.runtime.containers import is_object, take_apart
from traceready.runtime.reachable import Walk, attributes, parts
from traceready.verification.handover import Step, may_be_a_cache, step_of
from traceready.verification.values import fresh_like, is_mask

_STEPS, _MOST_GUESSES = 3, 48


class Decoding:
    """How one call leads to the next.

    The `new` axes count the tokens of a step, and the `whole` ones those of all steps so far.
    """

    def __init__(self, model: nn.Module, new: list[Axis], whole: list[Axis], first: Step) -> None:
        self._model, self.new, self.whole, self._first = model, new, whole, first
        self._generator = torch.Generator().manual_seed(0)
        self._second = first

    @classmethod
    def find(cls, model: nn.Module, first: Step) -> "Decoding | None":
        """None unless a second call goes on from what `first_step` has given."""
        windows = []
        for new, whole in islice(_guesses(first), _MOST_GUESSES):
            found = cls(model, new, whole, first)
            if count := found._go_on():
                if count in found._second.growth.values():
                    return found
                results = (leaf for _, leaf in take_apart(found._second.result)[0])
                if any(count in leaf.shape for leaf in results if torch.is_tensor(leaf)):
                    windows.append(found)  # It has taken the tokens, and may keep only the last.
        found = cls(model, [], [], first)
        is_steady = found._go_on() and not found._second.growth
        windows = [one for one in windows if one.past]
        return windows[0] if windows else found if is_steady else None

    def _go_on(self) -> int | None:
        """Try a second step. Returns how many tokens it has had, if it has changed the cache."""
        count = _distinct_count(self._first.after)
        second = step_of(self._model, self._next(self._first.after, count))
        self._second = second or self._second
        return count if second and second.moved else None

    def _next(self, after: Call, count: int, past: int | None = None) -> Call:
        """A call with `count` new tokens."""
        sizes, tensors = after.sizes, after.tensors
        wanted = dict.fromkeys(self.new, count)
        wanted |= {axis: (sizes[axis] if past is None else past) + count for axis in self.whole}
        for name in dict.fromkeys(name for name, _ in wanted):
            old = tensors[name]
            shape = [wanted.get((name, axis), size) for axis, size in enumerate(old.shape)]
            if any(name == mask for mask, _ in self.whole):
                for axis, size in enumerate(shape):  # New tokens are as visible as the last.
                    places = torch.arange(size, device=old.device).clamp(max=old.shape[axis] - 1)
                    old = old.index_select(axis, places)
                tensors[name] = old
            else:
                tensors[name] = fresh_like(
                    self._first.call.tensors[name], shape, 1, self._generator
                )
        return after.with_leaves(tensors)

    @cached_property
    def past(self) -> list[Axis]:
        """The axes of the cache that grow, and the counts in it."""
        found = list(self._second.growth | self._first.growth)
        has_grown = any(axis != VALUE for _, axis in found)
        return found if has_grown or not self.new else found + self._window(found)

    def _window(self, counts: list[Axis]) -> list[Axis]:
        """The axis of a window that is full: cut to length 0, it is as long as the new tokens."""
        call = self._second.call
        tensors = {name: one for name, one in call.tensors.items() if name in self.moving}
        for axis in range(1, min((one.dim() for one in tensors.values()), default=0)):
            cut = {name: one.narrow(axis, 0, 0).clone() for name, one in tensors.items()}
            empty = call.with_leaves(cut | {name: 0 for name, _ in counts})
            step = step_of(self._model, self._next(empty, 1, 0))
            if step and all(step.after.sizes.get((name, axis)) == 1 for name in tensors):
                return [(name, axis) for name in tensors]
        return []

    @property
    def starts_empty(self) -> bool:
        """Whether the example's cache lacks tensors that it has later."""
        return not self._first.call.tensors.keys() >= self.later.tensors.keys()

    @property
    def usual(self) -> Step:
        """A step that is like all later ones."""
        return self._second

    def can_start_from(self, later: Call) -> bool:
        """Whether the example's empty cache is as good as that of `later`, cut to length 0."""
        if not self.starts_empty:
            return True
        first = self._first.call
        caches = set(map(argument_of, self.moving))
        own = {name: one for name, one in first.leaves.items() if argument_of(name) not in caches}
        return self._first.has_the_result_of(
            step_of(self._model, self._emptied(later).with_leaves(own))
        )

    def _emptied(self, call: Call) -> Call:
        """A state that does not grow starts from zeros."""
        values, growing = call.leaves, {name for name, _ in self.past}
        for name, axis in self.past:
            values[name] = 0 if axis == VALUE else values[name].narrow(axis, 0, 0).clone()
        for name in (call.tensors.keys() & self.moving) - growing:
            values[name] = torch.zeros_like(values[name])
        return call.with_leaves(values)

    @property
    def moving(self) -> list[str]:
        return self._second.moved

    @cached_property
    def later(self) -> Call:
        """A call with a filled cache and several new tokens, so a tracer sees no size of 1."""
        step = self._second
        if 1 in map(replace(step.call, numbers=self._counts).sizes.get, self.past):
            call = self._next(step.after, _distinct_count(step.after))
            return replace(call, numbers=self._counts)
        return replace(step.call, numbers=self._counts)

    @property
    def _counts(self) -> tuple[str, ...]:
        return tuple(name for name, axis in self.past if axis == VALUE)

    @property
    def settled(self) -> list[str]:
        """The tensors of the cache that later steps only read, as an encoder's keys."""
        caches = set(map(argument_of, self.moving))
        return [n for n in self.later.tensors if argument_of(n) in caches and n not in self.moving]

    def without_settled(self, call: Call) -> Call:
        """The call without those, if the model then computes them from its other arguments."""
        if not (settled := self.settled):
            return call
        blank = call.clone()
        kept = [tensor for name, tensor in blank.tensors.items() if name not in settled]
        for name in set(map(argument_of, settled)):
            _empty(blank.arguments[name], kept)
        got = step_of(self._model, blank)
        is_same = got and got.has_the_result_of(step_of(self._model, call))
        return blank if is_same and blank.tensors.keys() == call.tensors.keys() - settled else call

    def steps(self, example: Call) -> Iterator[tuple[str, Call]]:
        """Calls of the form of `example`: with an empty cache, and then one token at a time."""
        step = None
        if self.new:
            for count in 1, max(example.sizes[self.new[0]], 2):
                if step := step_of(self._model, self._next(self._emptied(example), count, 0)):
                    yield "the first step of decoding", step.call
        step = step or step_of(self._model, example)
        for number in range(2, 2 + _STEPS):
            if step:
                left = step.after.leaves
                after = {name: left[name] for name in self.moving}
                step = step_of(self._model, self._next(step.call.with_leaves(after), 1))
            if step:
                yield f"step {number} of decoding", step.call


def first_step(model: nn.Module, example: Call) -> Step | None:
    """The example's step, if it changes the tensors in an argument that may be a cache."""
    caches = [name for name, one in example.arguments.items() if may_be_a_cache(one)]
    step = step_of(model, example) if caches else None
    return step if step and any(argument_of(name) in caches for name in step.moved) else None


def _distinct_count(call: Call) -> int:
    """A number of new tokens that is no size of the call, and makes none into another."""
    taken = {*call.sizes.values()}
    return next(n for n in range(2, 10**9) if taken.isdisjoint(n + size for size in {0, *taken}))


def _guesses(first: Step) -> Iterator[tuple[list[Axis], list[Axis]]]:
    """Sets of axes that may count the new tokens, each with those that may count all."""
    caches, tensors, sizes = (
        set(map(argument_of, first.moved)),
        first.call.tensors,
        first.call.sizes,
    )
    others = {a: n for a, n in sizes.items() if a[1] > 0 and argument_of(a[0]) not in caches}
    held = {n for (name, axis), n in first.after.sizes.items() if axis > 0 and name in first.moved}
    lengths = [(by, sizes.get(axis, 0)) for axis, by in first.growth.items() if axis[1] != VALUE]
    doubtful = []
    firsts = [(n, 0) for n in sorted(others.values(), key=lambda n: n not in held)]
    for count, past in dict.fromkeys(lengths or firsts):
        masks = [
            (name, axis)
            for (name, axis), size in others.items()
            if size == past + count and axis == tensors[name].dim() - 1
            if _may_be_a_mask(tensors[name])
        ]
        for whole in _subsets(masks)[::-1]:
            choices = _subsets(
                [a for a, size in others.items() if size == count and a not in whole]
            )
            # A size of 1 may broadcast, so that the model does not say which others it needs.
            for new in choices[:0:-1] if count == 1 else choices[1:]:
                # A mask that is as long as an input which stays may be that one's, an encoder's.
                still = {(a[1], size) for a, size in others.items() if a not in (*new, *whole)}
                if any((axis, past + count) in still for _, axis in whole):
                    doubtful.append((new, whole))
                else:
                    yield new, whole
    yield from doubtful


def _may_be_a_mask(tensor: torch.Tensor) -> bool:
    if tensor.is_floating_point():
        return is_mask(tensor) or tensor.unique().tolist() in ([0], [1])
    return is_mask(tensor) and (tensor.dtype == torch.bool or bool(tensor.any()))


def _subsets(axes: list[Axis]) -> list[list[Axis]]:
    """From the smallest to the largest."""
    few = axes[:8]
    return [list(some) for count in range(len(few) + 1) for some in combinations(few, count)]


def _empty(cache: Any, kept: Collection[torch.Tensor]) -> None:
    """Make the parts that hold none of `kept` look unused: without tensors, and with flags off."""
    for holder in Walk([("", cache)], lambda one: () if torch.is_tensor(one) else parts(one)):
        held = attributes(holder) if is_object(holder) else holder
        if not isinstance(held, dict) or any(v is t for v in held.values() for t in kept):
            continue
        for key, value in held.items():
            if value is True or torch.is_tensor(value):
                held[key] = False if value is True else None

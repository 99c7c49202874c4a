"""Find the attributes that one call of a model changes, and on which a later call depends.

A replay shows such state only if it matters within a few calls. A counter that ends a warm-up, a
slow average and a long delay line do not. So each attribute that keeps changing is given values
that it could have much later, to see whether the results follow.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial, reduce
from typing import Any, NamedTuple

import torch
from torch import nn

from traceready.log import swallowing
from traceready.runtime import Call, Captured, copy_model, sandbox
from traceready.runtime.copying import copy_value
from traceready.runtime.private import flatten
from traceready.verification.attributes import (
    Digests,
    attributes_of,
    differing,
    digest,
    digests,
    owner_of,
    stamp,
)
from traceready.verification.behaviour import Behaviour, behaviour_of
from traceready.verification.comparison import Leaves, compare_leaves
from traceready.verification.dependence import Following
from traceready.verification.values import fresh_like
from traceready.verification.watching import watch

_SCALES = (1, 3, 1)
_LEAPS = (1, 2, 30, 1000, 10**6)
_MOST_TURNS, _MOST_ALONE, _LONGEST = 8, 24, 10_000
_RESULT = ""  # No attribute has this path.

Change = Callable[[Any, Any], Any]
"""Gives an attribute another value, from those that it had before and after one call."""


class _Outcome(NamedTuple):
    behaviour: Behaviour
    state: Digests
    later: Leaves
    """The results of one more call, which show what this one has changed for the first time."""


class State:
    """The state of one model, as calls with the example's shapes show it."""

    def __init__(self, model: nn.Module, example: Call) -> None:
        generator = torch.Generator().manual_seed(0)
        self._model, self._calls = model, [example]
        live, history = copy_model(model), [digests(model)]
        start = dict(attributes_of(live))  # It keeps each tensor alive, so that no id recurs.
        stamps = {path: stamp(value) for path, value in start.items()}
        for scale in (None, *_SCALES):
            call = example if scale is None else _fresh(example, scale, generator)
            self._calls += [] if scale is None else [call]
            if len(history) <= len(_SCALES):  # The last call is kept for the experiments.
                if _run(live, call) is None:
                    _run(live, example)
                    self._calls[-1] = example
                history.append(digests(live))
        steps = [differing(*history[i : i + 2]) for i in range(len(history) - 1)]
        self.changed = list(dict.fromkeys(path for step in steps for path in step))
        """The attributes that a call has changed, by dotted path."""
        self.moving = list(dict.fromkeys(path for step in steps[1:] for path in step))
        """Those that a later call than the first has, unlike a cache."""
        now = dict(attributes_of(live))
        written = [p for p, was in stamps.items() if was != stamp(now.get(p))]
        self._waiting = _from_inputs(live, example, set(written) - {*self.changed})
        """Those that got their old value again, but from the input, as a running maximum may."""
        self.changed += self._waiting
        self.moving += self._waiting

    def lost_by(self, graph: Captured) -> list[str]:
        """The attributes that a call changes, and that `graph` is not seen to."""
        if not self.changed or (graph := graph.copy()).module is None:
            return self.changed
        before, results = self._held_by(graph.module), []
        waiting = {path: _reached(graph.module, path) for path in self._waiting}
        stamps = {path: stamp(value) for path, value in waiting.items()}
        with swallowing("looking for the state of a graph"):
            for call in (*self._calls[:-1], self._calls[0]):
                results.append(behaviour_of(graph, None, call, 0, False).outputs)
            kept = differing(before, self._held_by(graph.module))
            kept += (p for p, was in stamps.items() if was != stamp(_reached(graph.module, p)))
            if kept or compare_leaves(results[0], results[-1], 0.0).equal:
                is_renamed = not set(kept) <= set(self.changed)
                return [] if is_renamed else [path for path in self.changed if path not in kept]
        return []  # It has state that cannot be named, so only a replay can judge it.

    def _held_by(self, module: nn.Module) -> Digests:
        """A script's attributes are only found by name."""
        named = {path: _reached(module, path) for path in self.changed}
        return digests(module) | {path: digest(value) for path, value in named.items()}

    def needed(self, paths: Sequence[str]) -> list[str]:
        """Those of `paths` on which later results, or the rest of the state, depend."""
        if not paths or self._usual is None:
            return []
        moving = [path for path in paths if path in self.moving]
        kept = {_RESULT, *self.changed} - set(paths)
        if not moving or kept.isdisjoint(self._effects(moving, kept)):
            return list(paths) if self._first_call_matters(paths) else []
        if len(moving) > _MOST_ALONE:
            return moving
        effects = {path: self._effects([path], kept) for path in moving}
        while more := {path for path in moving if effects[path] & kept} - kept:
            kept |= more
        return [path for path in moving if path in kept] or moving

    def with_companions(self, needed: Sequence[str]) -> list[str]:
        """These, and the other tensors that change but keep their shape: they may feed these."""
        first, last = dict(attributes_of(self._model)), dict(attributes_of(self._stages[1]))
        steady = (
            path
            for path in self.moving
            if torch.is_tensor(first.get(path)) and torch.is_tensor(last.get(path))
            if first[path].shape == last[path].shape
        )
        return list(dict.fromkeys([*needed, *steady]))

    @cached_property
    def _stages(self) -> tuple[nn.Module, nn.Module]:
        """The model before and after the last of the calls that lead up to an experiment."""
        before = copy_model(self._model)
        for call in self._calls[:-2]:
            _run(before, call)
        _run(after := copy_model(before), self._calls[-2])
        return before, after

    @cached_property
    def _usual(self) -> _Outcome | None:
        """What comes next if nothing is changed. None if that is not the same each time."""
        for call in (self._calls[-1], self._calls[0]):
            self._calls[-1] = call
            first, second = (self._outcome(copy_model(self._stages[1])) for _ in range(2))
            if first and second:
                return None if _RESULT in _differences(first, second) else first
        return None

    def _outcome(self, model: nn.Module) -> _Outcome | None:
        if not (behaviour := _run(model, self._calls[-1])):
            return None
        state, later = digests(model), _run(model, self._calls[-1])
        return _Outcome(behaviour, state, later.outputs if later else {})

    def _first_call_matters(self, paths: Sequence[str]) -> bool:
        """Whether the first call sets something for good, as a data-dependent start does."""
        if not (settled := [path for path in paths if path not in self.moving]):
            return False
        model = copy_model(self._stages[1])
        start = dict(attributes_of(self._model))
        with swallowing("putting the first state back"):
            for path in settled:
                if path in start:
                    _put(model, path, start[path])
                else:
                    delattr(*owner_of(model, path))
            got, want = _run(model, self._calls[-1]), self._usual
            if got and want and not got.random:
                return not compare_leaves(got.outputs, want.behaviour.outputs).equal
        return False

    def _effects(self, paths: Sequence[str], enough: set[str]) -> set[str]:
        """What differs after the next call if these attributes have other values."""
        assert self._usual is not None
        found: set[str] = set()
        for change in self._changes(paths):
            model = self._with(paths, change)
            outcome = model and self._outcome(model)
            if outcome:
                found |= _differences(outcome, self._usual)
            elif len(paths) > 1 and len(paths) <= _MOST_ALONE:  # One of them has a range.
                models = filter(None, (self._with([path], change) for path in paths))
                for one in filter(None, map(self._outcome, models)):
                    found |= _differences(one, self._usual)
            if found & enough:
                break
        return found

    def _changes(self, paths: Sequence[str]) -> Iterator[Change]:
        yield lambda before, after: before
        yield lambda before, after: _noisy(after)
        yield from (partial(_advanced, calls) for calls in _LEAPS)
        yield from (partial(_advanced, calls) for calls in self._turns(paths))

    def _turns(self, paths: Sequence[str]) -> list[int]:
        """After how many more calls a test on one of these, such as `n % 100 == 0`, would turn."""
        models = [self._with(paths, partial(_advanced, calls)) for calls in (0, 1)]
        runs = [watch(model, self._calls[-1]).decisions for model in models if model]
        found: set[int] = set()
        for key, now in runs[0].items() if len(runs) == 2 else ():
            if slope := runs[1].get(key, now).level - now.level:
                calls = (now.turn - now.level) / slope
                found |= {round(calls), math.floor(calls) + 1} if calls > 0 else set()
        return sorted(found - set(_LEAPS))[:_MOST_TURNS]

    def _with(self, paths: Sequence[str], change: Change) -> nn.Module | None:
        before, after = (dict(attributes_of(model)) for model in self._stages)
        with swallowing("giving the model another state"):
            model = copy_model(self._stages[1])
            for path in (path for path in paths if path in after):
                _put(model, path, change(before.get(path, after[path]), after[path]))
            return model
        return None


def _reached(module: Any, path: str) -> Any:
    return reduce(lambda owner, name: getattr(owner, name, None), path.split("."), module)


def _from_inputs(model: nn.Module, call: Call, paths: set[str]) -> list[str]:
    """Those of these tensors that a call computes from the values of its inputs."""
    with swallowing("following the inputs into the state"), sandbox(0), torch.no_grad():
        if paths:
            with Following((call := call.clone()).tensors.values()) as run:
                call.apply(model)
            return [p for p, value in attributes_of(model) if p in paths and run.holds(value)]
    return []


def _fresh(call: Call, scale: float, generator: torch.Generator) -> Call:
    return call.map(lambda tensor: fresh_like(tensor, tensor.shape, scale, generator))


def _run(model: nn.Module, call: Call) -> Behaviour | None:
    with swallowing("running the model to see its state"):
        return behaviour_of(model, None, call, 0, False)
    return None


def _put(model: nn.Module, path: str, value: Any) -> None:
    owner, name = owner_of(model, path)
    if isinstance(old := getattr(owner, name, None), nn.Parameter) and torch.is_tensor(value):
        old.data = value.detach().clone()
    elif isinstance(old, dict) and isinstance(value, dict):  # A hook may hold it too.
        new = copy_value(value)
        old.clear()
        old.update(new)
    elif isinstance(old, list) and isinstance(value, list):
        old[:] = copy_value(value)
    else:
        setattr(owner, name, copy_value(value))


def _differences(got: _Outcome, want: _Outcome) -> set[str]:
    pairs = (got.behaviour.outputs, want.behaviour.outputs), (got.later, want.later)
    is_same = all(compare_leaves(*pair, 0.0).equal for pair in pairs)
    return {*differing(got.state, want.state), *([] if is_same else [_RESULT])}


def _noisy(value: Any) -> Any:
    generator = torch.Generator().manual_seed(0)

    def changed(leaf: Any) -> Any:
        if isinstance(leaf, torch.Tensor) and leaf.is_floating_point():
            noise = 1 + torch.rand(leaf.shape, generator=generator).to(leaf)
            return leaf.detach() * noise + noise
        if isinstance(leaf, torch.Tensor) and leaf.is_cpu:  # A bad index would end all use of CUDA.
            return ~leaf if leaf.dtype == torch.bool else leaf.detach() + 1
        return leaf * 1.5 + 1 if isinstance(leaf, float) else leaf

    leaves, rebuild = flatten(value)
    return rebuild([changed(leaf) for _, leaf in leaves])


def _advanced(calls: int, before: Any, after: Any) -> Any:
    """The value after so many more calls, if it counts or grows as it has in the last."""
    if digest(before) == digest(after) or isinstance(after, bool):
        return after
    if isinstance(after, int | float) and isinstance(before, int | float):
        return after + calls * (after - before)
    if isinstance(after, torch.Tensor) and getattr(before, "shape", None) == after.shape:
        return after if after.dtype == torch.bool else (after + calls * (after - before)).detach()
    if isinstance(after, list) and isinstance(before, list) and len(after) > len(before):
        return after + after[len(before) :] * min(calls, _LONGEST)
    if type(after) is dict and type(before) is dict:
        return {key: _advanced(calls, before.get(key, one), one) for key, one in after.items()}
    if hasattr(after, "__dict__") and type(before) is type(after) and not torch.is_tensor(after):
        twin = copy_value(after)
        vars(twin).update(_advanced(calls, dict(vars(before)), dict(vars(after))))
        return twin
    return after

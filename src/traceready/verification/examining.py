"""Compare one run with the original's, and run the original again where that leaves a question.

The original has more than one right result: torch has two paths through attention, breaks ties
as it likes, and rounds. A run that equals the original's costs no further run.
"""

import math
from contextlib import nullcontext
from typing import Any

import torch
from torch import nn

from traceready.runtime import Captured
from traceready.runtime.arithmetic import attention_fast_path
from traceready.verification.behaviour import Behaviour, compare_behaviours, paired
from traceready.verification.comparison import TOLERANCES, Leaves, compare_leaves, magnitude
from traceready.verification.rounding import OtherRounding
from traceready.verification.scales import SmallValues, distances, scales_of
from traceready.verification.ties import OtherTies
from traceready.verification.trials import Trial

_TIE_BREAKS, _ROUNDINGS = 24, 6  # The most runs. They stop once nothing is left to explain.
_SINGLE = TOLERANCES[torch.float32]


class Examination:
    """`comparison` starts as the plain one, and each method refines it."""

    def __init__(
        self,
        trial: Trial,
        index: int,
        got: Behaviour,
        graph: Captured | None,
        tolerance: float | None,
    ) -> None:
        want = trial.expected[index]
        assert want is not None
        self.trial, self.index, self.got, self.want = trial, index, got, want
        self.graph, self.tolerance = graph, tolerance
        self.comparison = compare_behaviours(got, want, tolerance, graph)
        self.notes: list[str] = []
        self.unsettled: set[str] = set()
        """The results of which ties or half precision left no value to compare."""
        self._mine, self._theirs = paired(got, want, graph)
        self._widened: dict[str, float] = {}
        self._small: dict[str, SmallValues] = {}

    def allow_fast_path(self) -> None:
        """Accept the results of attention's fast path, which a graph may hold or choose."""
        modules = self.trial.original.modules()
        if self.comparison.equal or not any(isinstance(m, nn.MultiheadAttention) for m in modules):
            return
        if fast := self.trial.rerun(self.index, attention_fast_path(True)):
            comparison = compare_behaviours(self.got, fast, self.tolerance, self.graph)
            if comparison.equal:
                self.comparison = comparison
                self._mine, self._theirs = paired(self.got, fast, self.graph)
                self.notes.append("it takes attention's fast path, as the model does under no_grad")

    def allow_low_precision(self) -> None:
        """Allow for what was computed in half precision on the way, as under autocast.

        A result may be off by as much as such rounding moves it. Past that type's tolerance, it
        counts as not compared.
        """
        for seed in range(_ROUNDINGS):
            differences = self.comparison.differences
            if not any(d.error < math.inf for d in differences):
                return
            other = self.trial.rerun(self.index, mode := OtherRounding(seed, coarser_than=_SINGLE))
            if other is None or not mode.tolerance:
                return
            wanted = self.want.gradients | self._theirs
            for name, moved in compare_behaviours(other, self.want, None).errors.items():
                if _is_inexact(wanted.get(name)):
                    self._widened[name] = max(self._widened.get(name, 0.0), 3 * moved)
            left = [d for d in differences if d.error > self._widened.get(d.name, 0.0)]
            excused = (d for d in differences if d not in left)
            self.unsettled |= {d.name for d in excused if d.error > mode.tolerance}
            if left != differences:
                self.comparison.differences = left
                self.notes.append("the model computes in half precision, which sets the tolerance")

    def allow_ties(self) -> None:
        """Leave out the values that change when the original breaks its ties in another way."""
        before = self._mine
        self._break_ties()
        if self._mine is not before:  # What is left of such a tensor gets the closer look too.
            self.check_small_values()

    def _break_ties(self) -> None:
        free: dict[str, torch.Tensor] = {}
        has_ties = False
        for attempt in range(_TIE_BREAKS):
            names = [d.name for d in self.comparison.differences if self._is_paired(d.name)]
            if not names or (attempt > 1 and not has_ties):
                return
            other = self.trial.rerun(self.index, mode := OtherTies(attempt))
            if other is None or not mode.has_changed:
                continue
            has_ties, results = True, paired(other, self.want)[0]
            for name in names:
                moved = self._moved(name, results.get(name))
                if moved.any():
                    free[name] = moved | free.get(name, moved)
                    self._leave_out(name, free[name])

    def _is_paired(self, name: str) -> bool:
        return name in self._mine and name in self._theirs

    def _moved(self, name: str, other: Any) -> torch.Tensor:
        """Where `other` is not the original's result: one flag, unless they have one shape."""
        want = self._theirs[name]
        if not _are_alike(other, want):
            return torch.tensor(not compare_leaves({name: other}, {name: want}).equal)
        if not _is_inexact(want):
            return torch.ne(other, want)
        return distances(other, want) > self._allowed(name) / 10 * scales_of(want)

    def _leave_out(self, name: str, free: torch.Tensor) -> None:
        got, want = self._mine[name], self._theirs[name]
        if _are_alike(got, want):
            self._mine = self._mine | {name: torch.where(free, want, got)}
        elif not free.dim() and type(got) is type(want):
            self._mine = self._mine | {name: want}
        else:
            return
        rest = compare_leaves({name: self._mine[name]}, {name: want}, self._allowed(name))
        self.comparison.errors |= rest.errors
        left = rest.differences
        if not left and name in self._small:
            small = self._small[name]
            small.is_off &= ~free
            left = [small.difference(name)] if small.is_off.any() else []
        others = [d for d in self.comparison.differences if d.name != name]
        self.comparison.differences = left + others
        if not left:
            self.notes.append("values that depend on how ties are broken were not compared")
            self.unsettled |= {name} if free.all() else set()
            self.comparison.absolute = max(map(self._error, self._theirs))

    def _error(self, name: str) -> float:
        got, want = self._mine.get(name), self._theirs[name]
        return magnitude(distances(got, want)) if got is not None and _are_alike(got, want) else 0.0

    def _allowed(self, name: str) -> float:
        usual = TOLERANCES.get(getattr(self._theirs[name], "dtype", torch.float32), _SINGLE)
        given = usual if self.tolerance is None else self.tolerance
        return max(given, self._widened.get(name, 0.0))

    def check_small_values(self) -> None:
        """Find errors that only the size of other values in the same tensor has let through."""
        if self.graph and self.graph.backend.has_own_random and self.want.random:
            return
        suspects = self._suspects()
        for seed in range(_ROUNDINGS):
            if not suspects:
                return
            other = self.trial.rerun(self.index, OtherRounding(seed), jitter_seed=seed)
            other = other or self.trial.rerun(self.index, nullcontext(), jitter_seed=seed)
            results: Leaves = paired(other, self.want)[0] if other else {}
            for name, values in suspects.items():
                if _are_alike(results.get(name), values.want):
                    values.allow(results[name])
            suspects = {name: values for name, values in suspects.items() if values.is_off.any()}
        self._small = suspects
        self.comparison.differences += [v.difference(name) for name, v in suspects.items()]

    def _suspects(self) -> dict[str, SmallValues]:
        differing = {d.name for d in self.comparison.differences}
        found = {
            name: SmallValues(self._mine[name], want, max(self._allowed(name), _SINGLE))
            for name, want in self._theirs.items()
            if _is_inexact(want) and self.comparison.errors.get(name) and name not in differing
        }
        return {name: values for name, values in found.items() if values.is_off.any()}


def _is_inexact(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and (value.is_floating_point() or value.is_complex())


def _are_alike(a: Any, b: Any) -> bool:
    are_tensors = isinstance(a, torch.Tensor) and isinstance(b, torch.Tensor)
    return are_tensors and (a.shape, a.dtype) == (b.shape, b.dtype)

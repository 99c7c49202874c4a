"""Compare a patched model with the original: in eager, and then captured for each target."""

import math
from collections.abc import Callable
from contextlib import nullcontext
from functools import cached_property

from torch import nn

from traceready.graph import Call, CaptureError, capture, unavailable
from traceready.graph.copying import set_mode
from traceready.graph.locations import summarise
from traceready.graph.private import script_types_kept_apart
from traceready.live.deadline import Deadline, TooSlow
from traceready.live.example import SEED
from traceready.live.grading import Expected, Grade, Verdict, replayed
from traceready.live.observing import Run
from traceready.live.shadows import origin_of
from traceready.targets import EXPORT, SCRIPT
from traceready.verification import Probes, derive_inputs
from traceready.verification.observation import Observation, compare_observations, observe
from traceready.verification.report import EAGER

_STRICT = 1e-6  # A fix computes the same numbers, not merely close ones.
_PROBES = 6
SECONDS = 10
"""The CPU time for all captures together, unless the user has asked for them."""


class Checker:
    """Each check returns what is wrong with a candidate, or None."""

    def __init__(self, model: nn.Module, run: Run, is_patient: bool) -> None:
        self.model, self.example = model, run.example
        self._result = run.result
        self._tolerance: float | None = _STRICT
        self._before: dict[str, Verdict] = {}
        self._deadline = Deadline(math.inf if is_patient else SECONDS)
        self.given_up: set[str] = set()
        """The targets that took too long, and so were not compared."""

    def _difference(self, got: Observation, want: Observation) -> str | None:
        comparison = compare_observations(got, want, EAGER, self._tolerance)
        return None if comparison.equal else f"it changes the result: {comparison}"

    def on_example(self, candidate: nn.Module) -> str | None:
        return self._eager(candidate, [(self.example.call, self._result)])

    def _eager(self, candidate: nn.Module, expected: Expected) -> str | None:
        subject = self.example.scratch(candidate)
        for call, want in expected:
            try:
                got = self.example.run(subject, call)
            except Exception as error:
                return f"it makes the model raise {summarise(error)}"
            if difference := self._difference(got, want):
                return difference
        return None

    def is_deterministic(self) -> bool:
        """Run the original again. Rounding noise, as on a GPU, only widens the tolerance."""
        first = self._result
        self._result = self.example.run(self.example.scratch(self.model), self.example.call)
        if self._difference(self._result, first):
            self._tolerance = None
        return not self._difference(self._result, first)

    @cached_property
    def probes(self) -> Probes:
        if self.example.packs_sequences:
            return derive_inputs(self.model, self.example.call, dynamic="none", limit=_PROBES)
        if not self.example.is_small:
            return derive_inputs(self.model, self.example.call, dynamic="batch", limit=1)
        return derive_inputs(self.model, self.example.call, limit=_PROBES)

    @cached_property
    def _expected(self) -> Expected:
        return self.example.replay(self.model, [probe.call for probe in self.probes.inputs])

    def on_other_inputs(self, candidate: nn.Module) -> str | None:
        return self._eager(candidate, self._expected)

    def _trained(self, model: nn.Module, call: Call) -> Observation:
        subject = set_mode(self.example.scratch(model, in_training=True), True)
        return observe(subject, subject, call, SEED, gradients=True)

    @cached_property
    def training_result(self) -> Observation | None:
        """None if the original cannot be trained on the example."""
        try:
            return self._trained(self.model, self.example.call)
        except Exception:
            return None

    def in_training(self, candidate: nn.Module) -> str | None:
        if self.training_result is None:
            return None
        try:
            got = self._trained(candidate, self.example.call)
        except Exception as error:
            return f"it makes training raise {summarise(error)}"
        comparison = compare_observations(got, self.training_result, EAGER, None)
        return None if comparison.equal else f"it changes training: {comparison}"

    def on_target(
        self, candidate: nn.Module, target: str, unfixed: Callable[[], nn.Module]
    ) -> str | None:
        """`unfixed` gives the model as prepared without any fix."""
        try:
            return None if target in self.given_up else self._worse(candidate, target, unfixed)
        except TooSlow:
            self.given_up.add(target)
            return None

    def _worse(
        self, candidate: nn.Module, target: str, unfixed: Callable[[], nn.Module]
    ) -> str | None:
        after = self._verdict(candidate, target)
        if target == EXPORT:
            after = self._with_ones_freed(candidate, after)
        if after.grade is Grade.RIGHT or (plain := unfixed()) is candidate:
            return None
        if target not in self._before:
            self._before[target] = self._verdict(plain, target)
        is_worse = after.grade < self._before[target].grade
        return f"it breaks {target}: {after.reason}" if is_worse else None

    def _with_ones_freed(self, candidate: nn.Module, usual: Verdict) -> Verdict:
        """Export fixes an input size if it leads to a size of 1, as before a 1x1 feature map.

        If that is what keeps the graph static, the candidate is set to export without it.
        """
        origin = origin_of(candidate)
        if usual.grade is not Grade.STATIC or not origin or origin.entry.frees_ones:
            return usual
        origin.entry.frees_ones = True
        try:
            freed = self._verdict(candidate, EXPORT)
        finally:
            origin.entry.frees_ones = False
        origin.entry.frees_ones = (freed.grade, -freed.refused) > (usual.grade, -usual.refused)
        return freed if origin.entry.frees_ones else usual

    def _verdict(self, model: nn.Module, target: str) -> Verdict:
        assert not unavailable(target)
        axes = self.probes.axes
        self._deadline.check()
        try:
            with script_types_kept_apart(), self._deadline if target == EXPORT else nullcontext():
                graph = capture(model, target, self.example.call, axes)
            verdict = replayed(graph, graph.module, self._expected, target)
        except CaptureError as error:
            return Verdict(Grade.FAILS, error.reason)
        origin = origin_of(model)
        if target == SCRIPT and origin and (detour := origin.entry.context.changes.script_fallback):
            return min(verdict, Verdict(Grade.OUTPUTS, detour))  # A direct script is worth more.
        return verdict

"""Compare a patched model with the original: in eager, and then captured for each target."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import cached_property

from torch import nn

from traceready.graph import Call, CaptureError, capture, unavailable
from traceready.graph.copying import set_mode
from traceready.graph.locations import summarise
from traceready.graph.private import script_types_kept_apart
from traceready.live.deadline import Deadline
from traceready.live.example import SEED
from traceready.live.grading import Expected, Grade, Verdict, replayed
from traceready.live.observing import Run
from traceready.live.shadows import origin_of
from traceready.live.static.evaluation import overridden
from traceready.targets import EXPORT, SCRIPT
from traceready.verification import Probes, derive_inputs
from traceready.verification.observation import Observation, compare_observations, observe
from traceready.verification.report import EAGER

_STRICT = 1e-6  # A fix computes the same numbers, not merely close ones.
_PROBES = 6


class Checker:
    """Each check returns what is wrong with a candidate, or None."""

    def __init__(self, model: nn.Module, run: Run, is_patient: bool) -> None:
        self.model, self.example = model, run.example
        self._result = run.result
        self._tolerance: float | None = _STRICT
        self._verdicts: dict[tuple[nn.Module, str, bool], Verdict] = {}
        self._deadline = Deadline(math.inf) if is_patient else Deadline()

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

    @contextmanager
    def patiently(self) -> Iterator[None]:
        deadline, self._deadline = self._deadline, Deadline(math.inf)
        try:
            yield
        finally:
            self._deadline = deadline

    def on_target(
        self, candidate: nn.Module, target: str, unfixed: Callable[[], nn.Module]
    ) -> str | None:
        """`unfixed` gives the model as prepared without any fix. May raise `TooSlow`."""
        frees_ones = target == EXPORT and self.should_free_ones(candidate)
        after = self._verdict(candidate, target, frees_ones)
        if after.grade is Grade.RIGHT or (plain := unfixed()) is candidate:
            return None
        is_worse = after.grade < self._verdict(plain, target).grade
        return f"it breaks {target}: {after.reason}" if is_worse else None

    def should_free_ones(self, candidate: nn.Module) -> bool:
        """Export fixes an input size if it leads to a size of 1, as before a 1x1 feature map.

        This says whether that is what keeps the graph static. It may raise `TooSlow`.
        """
        usual = self._verdict(candidate, EXPORT)
        if usual.grade is not Grade.STATIC:
            return False
        freed = self._verdict(candidate, EXPORT, frees_ones=True)
        return (freed.grade, -freed.refused) > (usual.grade, -usual.refused)

    def _verdict(self, model: nn.Module, target: str, frees_ones: bool = False) -> Verdict:
        key = model, target, frees_ones
        if key not in self._verdicts:
            origin = origin_of(model)
            with overridden(origin.entry, frees_ones=frees_ones) if origin else nullcontext():
                self._verdicts[key] = self._graded(model, target)
        return self._verdicts[key]

    def _graded(self, model: nn.Module, target: str) -> Verdict:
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

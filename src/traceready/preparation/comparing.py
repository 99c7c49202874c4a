"""Compare a patched model with the original: in eager, and then captured for each target."""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace
from functools import cached_property

from torch import nn

from traceready.preparation.deadline import Deadline
from traceready.preparation.helpers import graph_forms
from traceready.preparation.observing import Run
from traceready.runtime import Captured, backend_of, capture_graph, copy_model
from traceready.verification import Probes, Verdict, derive_inputs
from traceready.verification.inputs import ArmProbe
from traceready.verification.judging import Fault, Judge
from traceready.verification.steering import Effort, other_arms
from traceready.verification.trials import Trial

_STRICT = 1e-6  # A fix computes the same numbers, not merely close ones.
_PROBES = 6
_REPEATS = 3  # One run may agree by chance.
_FOR_SMALL, _FOR_LARGE = Effort(inputs=8, runs=48, work=2**28), Effort(inputs=2, runs=8, work=2**28)


class Comparer:
    """Each check returns what is wrong with a candidate, or None. It may raise `TooSlow`."""

    def __init__(self, model: nn.Module, run: Run) -> None:
        self.model, self.example, self.deadline = model, run.example, Deadline()
        self._first = run.trial
        self._tolerance: float | None = _STRICT
        self._judges: dict[tuple[nn.Module, str], Judge] = {}

    def on_example(self, candidate: nn.Module) -> str | None:
        return _eager_problem(candidate, self._first, self._tolerance, "the result")

    @cached_property
    def arms(self) -> list[ArmProbe]:
        """Inputs that take the other arms of the model's branches on tensor contents."""
        if not self.example.reads_contents:
            return []
        effort = _FOR_SMALL if self.example.is_small else _FOR_LARGE
        return other_arms(copy_model(self.model), [self.example.call], effort)

    @cached_property
    def _other_arms(self) -> Trial:
        return self.example.trial(self.model, self.arms)

    def on_other_arms(self, candidate: nn.Module) -> str | None:
        """For a model that is too large for `on_other_inputs`, which includes this."""
        return _eager_problem(candidate, self._other_arms, self._tolerance, "the result")

    def in_graph_forms(self, candidate: nn.Module) -> str | None:
        """Run the code that only a capture takes. It may add the same numbers in another order."""
        with graph_forms(are_taken=True):
            trial = self._derived if self.example.is_small else self._first_and_other_arms
            faults = Judge().replay(trial, trial.copy(candidate)).faults
        # A graph may refuse an input, but not the example.
        faults = [fault for fault in faults if not fault.error or not fault.index]
        return _described(faults[0], "the result of a graph") if faults else None

    @cached_property
    def _first_and_other_arms(self) -> Trial:
        return self.example.trial(self.model, [*self._first.probes, *self.arms])

    def is_deterministic(self) -> bool:
        """Run the original again. Rounding noise, as on a GPU, only widens the tolerance."""
        if any(self.on_example(self.model) for _ in range(_REPEATS)):
            self._tolerance = None
            if any(self.on_example(self.model) for _ in range(_REPEATS)):
                return False
        self._first = replace(self._first)  # The first run may have filled a cache.
        return True

    @cached_property
    def probes(self) -> Probes:
        if self.example.is_small:
            found = derive_inputs(self.model, self.example.call, limit=_PROBES)
        else:
            found = derive_inputs(self.model, self.example.call, dynamic="batch", limit=1)
        return replace(found, inputs=(*found.inputs, *self.arms))

    @cached_property
    def _derived(self) -> Trial:
        return self.example.trial(self.model, self.probes.inputs)

    def on_other_inputs(self, candidate: nn.Module) -> str | None:
        with self.deadline:
            return _eager_problem(candidate, self._derived, self._tolerance, "the result")

    @cached_property
    def training(self) -> Trial:
        probes = [*self._first.probes, *self.arms]
        return replace(self._first, probes=probes, training=True, gradients=True)

    def in_training(self, candidate: nn.Module) -> str | None:
        with self.deadline:
            return _eager_problem(candidate, self.training, None, "training")

    def on_target(
        self, candidate: nn.Module, target: str, unfixed: Callable[[], nn.Module]
    ) -> str | None:
        """`unfixed` gives the model as prepared without any fix. May raise `TooSlow`."""
        after = self.judged(candidate, target)
        if after.verdict is Verdict.OK or (plain := unfixed()) is candidate:
            return None
        is_worse = after.is_worse_than(self.judged(plain, target))
        return f"it breaks {target}: {after.reason}" if is_worse else None

    def judged(self, model: nn.Module, target: str) -> Judge:
        """How a graph of `model` does on the derived inputs. May raise `TooSlow`."""
        if (model, target) not in self._judges:
            self._judges[model, target] = self._attempt(model, target)
        return self._judges[model, target]

    def _attempt(self, model: nn.Module, target: str) -> Judge:
        axes = self.probes.axes

        def capture() -> Captured:
            self.deadline.check()
            with self.deadline if backend_of(target).is_interruptible else nullcontext():
                return capture_graph(model, target, self.example.call, axes)

        judge = Judge().attempt(self._derived, capture)
        # A bisection keeps many judges, so they must not keep their graphs.
        judge.faults = [replace(fault, subject=None, error=None) for fault in judge.faults]
        return judge


def _eager_problem(
    model: nn.Module, trial: Trial, tolerance: float | None, what: str
) -> str | None:
    fault = Judge(tolerance).replay(trial, trial.copy(model)).fault
    return _described(fault, what) if fault else None


def _described(fault: Fault, what: str) -> str:
    return f"it changes {what}: {'it raises ' if fault.error else ''}{fault.reason}"

"""The one judge: it replays a trial's inputs on a model or a graph, and reaches a verdict."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import torch
from torch import nn

from traceready.errors import is_out_of_memory
from traceready.log import swallowed
from traceready.runtime import Captured, load_buffers, summarise
from traceready.verification.behaviour import (
    BUFFER,
    INPUT,
    Behaviour,
    behaviour_of,
)
from traceready.verification.comparison import Comparison, Difference, is_blank
from traceready.verification.examining import Examination
from traceready.verification.gradients import GRADIENT
from traceready.verification.inputs import ArmProbe, Probe
from traceready.verification.report import Result, Verdict
from traceready.verification.trials import Trial

Subject = nn.Module | Captured

RAISES = "the graph raises"
"""How a note starts that names an arm which a graph refuses."""

_NOISE_MARGIN = 10  # Rounding adds up over a graph, while jitter is applied once.
_TOO_NOISY = 1e-2


@dataclass(frozen=True)
class Fault:
    """One run that raised or differed, or one capture that failed."""

    verdict: Verdict
    reason: str
    """The error or the difference, in one line."""
    trial: Trial
    index: int = 0
    subject: Subject | None = None
    difference: Difference | None = None
    error: Exception | None = None
    remark: str = ""
    """What was special about the run, beyond the trial's state."""

    @property
    def probe(self) -> Probe:
        return self.trial.probes[self.index]

    @property
    def spares_outputs(self) -> bool:
        """Whether the outputs were right, and only an input, a buffer or a gradient was not."""
        return bool(self.difference and self.difference.name.startswith((INPUT, BUFFER, GRADIENT)))

    def __str__(self) -> str:
        where = self.trial.describe(self.probe) + self.remark
        if self.error:
            where = f"raises {where}{' with gradients on' * self.trial.gradients}"
        return f"{where}: {self.reason}"


class Judge:
    """Collects the evidence on one model, or on its graphs for one target, over any trials.

    `tolerance` is the largest error, and None is that of each tensor's dtype. With
    `forgives_rounding`, a larger one passes if rounding alone moves the original as much.
    """

    def __init__(self, tolerance: float | None = None, forgives_rounding: bool = False) -> None:
        self.tolerance, self.forgives_rounding = tolerance, forgives_rounding
        self.faults: list[Fault] = []
        self.matched: list[Probe] = []
        """The inputs on which no difference was found."""
        self.excuses: Callable[[Probe], bool] = lambda probe: False
        """Whether a graph may raise on an input. If it does, the input is only `excused`."""
        self.excused: list[Probe] = []
        self.notes: list[str] = []
        self.trial: Trial | None = None
        """The last one that was replayed."""
        self.replayed: list[Trial] = []
        self._comparisons: list[Comparison] = []
        self._doubts: list[str] = []
        self._unjudged: dict[object, Probe | None] = {}
        """For each kind of input, one that was too noisy to judge, unless another was judged."""
        self._blank: dict[str, bool] = {}
        self._unsettled: dict[str, bool] = {}
        # These two hold False for the example's shape, and True for the others.
        self._tried: set[bool] = set()
        self._telling: set[bool] = set()

    @property
    def fault(self) -> Fault | None:
        """The first of the worst faults."""
        return min(self.faults, key=lambda fault: fault.verdict.rank, default=None)

    @property
    def verdict(self) -> Verdict:
        """The verdict by the faults alone. `result` also asks whether any could have shown."""
        return self.fault.verdict if self.fault else Verdict.OK

    @property
    def verdict_on_outputs(self) -> Verdict:
        """The same for a caller that looks at nothing but the outputs."""
        verdicts = (fault.verdict for fault in self.faults if not fault.spares_outputs)
        return min(verdicts, key=lambda verdict: verdict.rank, default=Verdict.OK)

    @property
    def reason(self) -> str:
        return self.fault.reason if self.fault else ""

    @property
    def compared(self) -> int:
        """How many runs were compared with the original."""
        return len(self._comparisons)

    @property
    def errors(self) -> dict[str, float]:
        """The largest error of each result, as a share of its magnitude."""
        pairs = (pair for comparison in self._comparisons for pair in comparison.errors.items())
        return dict(sorted(pairs))

    @property
    def is_settled(self) -> bool:
        """Whether further trials could not make the verdict worse, or could not run."""
        return self.verdict.rank <= Verdict.FAILS.rank

    def is_worse_than(self, other: "Judge") -> bool:
        """Whether any caller, even one that only reads the outputs, is worse off."""
        on_outputs = self.verdict_on_outputs.rank < other.verdict_on_outputs.rank
        return on_outputs or self.verdict.rank < other.verdict.rank

    def attempt(self, trial: Trial, capture: Callable[[], Captured]) -> Self:
        """Capture a graph and replay the trial on it. A capture that raises is a fault."""
        try:
            graph = capture()
        except Exception as error:
            swallowed("a trial capture", error)
            self.faults.append(Fault(Verdict.FAILS, summarise(error), trial, error=error))
            return self
        return self.replay(trial, graph)

    def replay(self, trial: Trial, subject: Subject, remark: str = "") -> Self:
        """Run `subject` on each input that the original accepts, and compare."""
        self.trial = trial
        self.replayed.append(trial)
        for index in (i for i, want in enumerate(trial.expected) if want is not None):
            fault = self.compare(trial, index, subject, remark)
            if self.verdict_on_outputs is Verdict.WRONG or (fault and fault.error and not index):
                break
        for index in sorted(trial.unrun):
            self.not_run(f"{trial.probes[index]}: the original ran out of memory")
        return self

    def compare(self, trial: Trial, index: int, subject: Subject, remark: str = "") -> Fault | None:
        """Run `subject` on one input that the original accepts. Returns the fault, if any."""
        probe, want = trial.probes[index], trial.expected[index]
        assert want is not None
        graph = subject if isinstance(subject, Captured) else None
        module = subject.module if isinstance(subject, Captured) else subject
        try:
            got = behaviour_of(subject, module, probe.call, trial.seed_of(index), trial.gradients)
        except Exception as error:
            swallowed(f"a replay {trial.describe(probe)}", error)
            if is_out_of_memory(error):
                self.not_run(f"{probe}: it ran out of memory")
                return None
            verdict = Verdict.STATIC if graph and probe.other_form else Verdict.FAILS
            fault = Fault(verdict, summarise(error), trial, index, subject, None, error, remark)
            if module is not None:  # Keep in step with the original's state.
                load_buffers(module, {name: want.buffers[name] for name in want.updated})
            is_arm = isinstance(probe, ArmProbe)
            if (verdict is Verdict.STATIC or is_arm) and self.excuses(probe):
                if is_arm:
                    self.note(f"{RAISES} on {probe}, which the model accepts: {fault.reason}")
                self.excused += [] if is_arm else [probe]
                return None
        else:
            comparison = self._examine(trial, index, got, graph)
            own_random = bool(graph and graph.backend.has_own_random and want.random)
            if not (found := self._unexplained(comparison, trial, index, own_random, remark)):
                self.matched.append(probe)
                return None
            fault = Fault(Verdict.WRONG, str(found), trial, index, subject, found, None, remark)
        self.faults.append(fault)
        return fault

    def not_run(self, what: str) -> None:
        """Record an input that should have been compared. Nothing passes without it."""
        self.note(f"not run: {what}")
        self._doubts.append(f"an input could not be run: {what}")

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)

    def doubt(self, reason: str) -> None:
        """Record why a fault could have gone unseen. The verdict is then inconclusive at best."""
        self._doubts.append(reason)

    def _examine(
        self, trial: Trial, index: int, got: Behaviour, graph: Captured | None
    ) -> Comparison:
        """Compare one run with the original's. Only a strict check in eager allows no freedom."""
        is_default = self.forgives_rounding or self.tolerance is None
        examination = Examination(trial, index, got, graph, self.tolerance)
        if graph or self.forgives_rounding:
            examination.allow_fast_path()
            if graph and is_default:
                examination.allow_low_precision()
        examination.check_small_values()
        if graph or self.forgives_rounding:
            examination.allow_ties()
        for note in examination.notes:
            self.note(note)
        for name in examination.want.outputs:
            self._unsettled[name] = (
                self._unsettled.get(name, True) and name in examination.unsettled
            )
        return examination.comparison

    def _unexplained(
        self, comparison: Comparison, trial: Trial, index: int, own_random: bool, remark: str
    ) -> Difference | None:
        """Record a comparison. Returns the first difference not due to chance or rounding."""
        probe, differences = trial.probes[index], comparison.differences
        self._tried.add(probe.other_form)
        if differences and own_random:
            differences = [d for d in differences if d.error == math.inf]
            self._doubts.append("the model draws random numbers, and the graph has its own")
        if differences and self.forgives_rounding and all(d.error < math.inf for d in differences):
            noise = trial.rounding(index)
            differences = [d for d in differences if d.error > _NOISE_MARGIN * noise.get(d.name, 0)]
            if not differences and comparison.relative > _TOO_NOISY:
                where = trial.describe(probe) + remark
                self.note(f"not judged {where}: rounding alone moves the original as much")
                self._unjudged.setdefault(_kind(probe), probe)
                return None
            if not differences:
                self.note("some errors exceed the tolerance, but not the original's own rounding")
        self._comparisons.append(comparison)
        self._unjudged[_kind(probe)] = None
        self._weigh(trial.expected[index], probe)
        return next(iter(differences), None)

    def _weigh(self, want: Behaviour | None, probe: Probe) -> None:
        """Keep track of whether the reference held anything that an error could have changed."""
        for name, value in want.outputs.items() if want else ():
            if isinstance(value, torch.Tensor):
                self._blank[name] = self._blank.get(name, True) and is_blank(value)
                if (value.isfinite() & (value != 0)).any():
                    self._telling.add(probe.other_form)
            elif isinstance(value, int | float) and value == value:
                self._telling.add(probe.other_form)

    def _doubt(self) -> str | None:
        if blank := [name for name, is_always in self._blank.items() if is_always]:
            return f"the original's {blank[0]} is empty, NaN or infinite on every input"
        if unsettled := [name for name, is_always in self._unsettled.items() if is_always]:
            return f"ties or rounding decide all of the original's {unsettled[0]} on every input"
        if not self._telling:
            return "the original gave no stable, finite, non-zero output to compare with"
        if self._tried - self._telling:
            shapes = (
                "other shapes" if True in self._tried - self._telling else "the example's shape"
            )
            return f"at {shapes} the original gave no stable, finite, non-zero output"
        if probe := next(filter(None, self._unjudged.values()), None):
            return f"rounding alone moves the original too much to judge {probe}"
        return next(iter(self._doubts), None)

    def result(self, name: str) -> Result:
        """The verdict as a row of a report. It is inconclusive if no fault could have shown."""
        fault = self.fault
        verdict, detail = self.verdict, str(fault or "")
        if not self.is_settled and (doubt := self._doubt()):
            verdict, detail = Verdict.INCONCLUSIVE, doubt
        measured = self._comparisons
        if fault and fault.difference and fault.difference.error == math.inf:
            measured = []  # Another shape or type is not a matter of degree.
        return Result(
            name,
            verdict,
            detail,
            self.compared,
            max((comparison.absolute for comparison in measured), default=None),
            max((comparison.relative for comparison in measured), default=None),
            self._fixed_axes(),
            notes=tuple(self.notes),
        )

    def _fixed_axes(self) -> dict[str, tuple[int, ...]]:
        """The axes of the smallest changes that raised."""
        raised = [set(f.probe.resized) for f in self.faults if f.error and f.probe.resized]
        least = {axis for axes in raised if not any(o < axes for o in raised) for axis in axes}
        names = sorted({name for name, _ in least})
        return {name: tuple(sorted(i for n, i in least if n == name)) for name in names}


def _kind(probe: Probe) -> object:
    """Inputs of one kind can stand for one another: they have the same shapes and arms."""
    return probe.call.shapes, probe.label if isinstance(probe, ArmProbe) else None

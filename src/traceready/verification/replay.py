"""Replay inputs on a subject and on the original, and reach a verdict."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import torch
from torch import nn

from traceready.graph import copy_model
from traceready.graph.capturing import CAPTURE_SEED, load_buffers
from traceready.graph.copying import set_mode
from traceready.graph.locations import summarise
from traceready.targets import ONNX
from traceready.verification.comparison import Comparison, Difference, is_blank
from traceready.verification.inputs import Axis, Probe
from traceready.verification.observation import Observation, compare_observations, observe
from traceready.verification.report import EAGER, Result, Verdict
from traceready.verification.weights import Changes, jitter, perturb

_NOISE_MARGIN = 10  # Rounding adds up over a graph, while jitter is applied once.
_TOO_NOISY = 1e-2


@dataclass(eq=False)
class Trial:
    """One state of the original (weights and mode), and what it does on each input in turn."""

    original: nn.Module
    probes: Sequence[Probe]
    changes: Changes
    training: bool
    seed: int
    _runs: dict[bool, list[Observation | None]] = field(default_factory=dict)

    def prepare(self, model: nn.Module) -> nn.Module:
        """A copy of `model` in this trial's state."""
        model = set_mode(copy_model(model), self.training)
        perturb(model, self.changes)
        return model

    def seed_of(self, index: int) -> int:
        return CAPTURE_SEED + 1 + self.seed + index

    def describe(self, probe: Probe) -> str:
        weights = " with perturbed weights" if self.changes else ""
        return f"on {probe}{weights}{' in train mode' if self.training else ''}"

    @cached_property
    def expected(self) -> list[Observation | None]:
        """None where the original raises."""
        return self._run(self.prepare(self.original), self.probes, False)

    @cached_property
    def expected_gradients(self) -> Observation | None:
        return self._run(self.prepare(self.original), self.probes[:1], True)[0]

    def noise(self, index: int, gradients: bool) -> dict[str, float]:
        """How far the original's own results move when weights and inputs are rounded otherwise."""
        if gradients not in self._runs:
            generator = torch.Generator().manual_seed(self.seed)
            model = self.prepare(self.original)
            with torch.no_grad():
                for weight in model.parameters():
                    weight.copy_(jitter(weight, generator))
            probes = self.probes[:1] if gradients else self.probes
            shaken = [Probe(p.label, p.call.map(lambda t: jitter(t, generator))) for p in probes]
            self._runs[gradients] = self._run(model, shaken, gradients)
        got = self._runs[gradients][index]
        want = self.expected_gradients if gradients else self.expected[index]
        return compare_observations(got, want, EAGER, None).errors if got and want else {}

    def _run(
        self, model: nn.Module, probes: Sequence[Probe], gradients: bool
    ) -> list[Observation | None]:
        observations: list[Observation | None] = []
        for index, probe in enumerate(probes):
            try:
                observations.append(
                    observe(model, model, probe.call, self.seed_of(index), gradients)
                )
            except Exception:
                observations.append(None)
        return observations


@dataclass(frozen=True)
class Fault:
    """The run that decided a verdict."""

    verdict: Verdict
    detail: str
    trial: Trial
    index: int
    subject: Callable[..., Any]
    difference: Difference | None = None
    error: Exception | None = None

    @property
    def probe(self) -> Probe:
        return self.trial.probes[self.index]


_SEVERITY = [Verdict.STATIC, Verdict.FAILS, Verdict.WRONG]


class Tally:
    """Collects the evidence on one check over any number of trials."""

    def __init__(self, name: str, tolerance: float | None, forgive_rounding: bool) -> None:
        self.name, self.tolerance, self.forgive_rounding = name, tolerance, forgive_rounding
        self.fault: Fault | None = None
        self.notes: list[str] = []
        self._comparisons: list[Comparison] = []
        self._raised: list[tuple[Axis, ...]] = []
        self._doubts: list[str] = []
        self._blank: dict[str, bool] = {}
        self._telling: set[bool] = set()
        self._tried: set[bool] = set()

    @property
    def settled(self) -> bool:
        """Whether further trials could not make the verdict worse, or could not run."""
        return self.fault is not None and self.fault.verdict is not Verdict.STATIC

    def replay(
        self, trial: Trial, run: Callable[..., Any], module: nn.Module | None, remark: str = ""
    ) -> None:
        for index, want in enumerate(trial.expected):
            if want is None:
                continue
            ran = self._step(trial, index, run, module, want, False, remark)
            if self.fault and (self.fault.verdict is Verdict.WRONG or (index == 0 and not ran)):
                return
            if not ran and module is not None:  # Keep in step with the original's state.
                load_buffers(module, {name: want.buffers[name] for name in want.updated})

    def replay_gradients(self, trial: Trial, run: Callable[..., Any], module: nn.Module) -> None:
        want = trial.expected_gradients
        if want is None:
            self.note("gradients were not compared: the original's backward pass raises")
        else:
            if not any(gradient.any() for gradient in want.gradients.values()):
                self.note("no gradient could be compared: the original's are all zero or absent")
            self._step(trial, 0, run, module, want, True, "")

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)

    def blame(self, fault: Fault) -> None:
        if not self.fault or _SEVERITY.index(fault.verdict) > _SEVERITY.index(self.fault.verdict):
            self.fault = fault

    def _step(
        self,
        trial: Trial,
        index: int,
        run: Callable[..., Any],
        module: nn.Module | None,
        want: Observation,
        gradients: bool,
        remark: str,
    ) -> bool:
        """Compare one run, and return whether the subject got through it."""
        probe = trial.probes[index]
        where = trial.describe(probe) + remark
        try:
            got = observe(run, module, probe.call, trial.seed_of(index), gradients)
        except Exception as error:
            static = probe.other_form and self.name != EAGER
            verdict = Verdict.STATIC if static else Verdict.FAILS
            detail = f"raises {where}{' with gradients on' * gradients}: {summarise(error)}"
            self.blame(Fault(verdict, detail, trial, index, run, error=error))
            self._raised.append(probe.resized)
            return False
        comparison = compare_observations(got, want, self.name, self.tolerance)
        self._comparisons.append(comparison)
        self._tried.add(probe.other_form)
        differences = comparison.differences
        if differences and self.name == ONNX and want.random:
            differences = [d for d in differences if d.error == float("inf")]
            self._doubts.append("the model draws random numbers, and ONNX Runtime has its own")
        if (
            differences
            and self.forgive_rounding
            and all(d.error < float("inf") for d in differences)
        ):
            noise = trial.noise(index, gradients)
            differences = [d for d in differences if d.error > _NOISE_MARGIN * noise.get(d.name, 0)]
            if not differences and comparison.relative > _TOO_NOISY:
                self.note(f"not judged {where}: rounding alone moves the original as much")
                self._comparisons.pop()
                return True
            if not differences:
                self.note("some errors exceed the tolerance, but not the original's own rounding")
        if differences:
            detail = f"{where}: {differences[0]}"
            self.blame(Fault(Verdict.WRONG, detail, trial, index, run, differences[0]))
        self._weigh(want, probe)
        return True

    def _weigh(self, want: Observation, probe: Probe) -> None:
        """Keep track of whether the reference held anything that an error could have changed."""
        for name, value in want.outputs.items():
            if isinstance(value, torch.Tensor):
                self._blank[name] = self._blank.get(name, True) and is_blank(value)
                if (value.isfinite() & (value != 0)).any():
                    self._telling.add(probe.other_form)
            elif isinstance(value, int | float) and value == value:
                self._telling.add(probe.other_form)

    def _doubt(self) -> str | None:
        if blank := [name for name, is_always in self._blank.items() if is_always]:
            return f"the original's {blank[0]} is empty, NaN or infinite on every input"
        if not self._telling:
            return "the original gave no stable, finite, non-zero output to compare with"
        if self._tried - self._telling:
            shapes = (
                "other shapes" if True in self._tried - self._telling else "the example's shape"
            )
            return f"at {shapes} the original gave no stable, finite, non-zero output"
        return next(iter(self._doubts), None)

    def result(self) -> Result:
        verdict, detail = Verdict.OK, ""
        if self.fault:
            verdict, detail = self.fault.verdict, self.fault.detail
        if not self.settled and (doubt := self._doubt()):
            verdict, detail = Verdict.INCONCLUSIVE, doubt
        measured = self._comparisons
        if self.fault and self.fault.difference and self.fault.difference.error == float("inf"):
            measured = []  # Another shape or type is not a matter of degree.
        return Result(
            self.name,
            verdict,
            detail,
            len(self._comparisons),
            max((comparison.absolute for comparison in measured), default=None),
            max((comparison.relative for comparison in measured), default=None),
            self._fixed_axes(),
            notes=tuple(self.notes),
        )

    def _fixed_axes(self) -> dict[str, tuple[int, ...]]:
        """The axes of the smallest changes that raised."""
        raised = [set(axes) for axes in self._raised if axes]
        least = {axis for axes in raised if not any(o < axes for o in raised) for axis in axes}
        names = sorted({name for name, _ in least})
        return {name: tuple(sorted(i for n, i in least if n == name)) for name in names}

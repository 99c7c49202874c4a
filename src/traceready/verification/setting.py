"""Everything that the checks share: copies of the models on a device, inputs and trials."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any

import torch
from torch import nn

from traceready.errors import TracereadyError
from traceready.runtime import Call, Dims, as_dims, copy_model, declared_axes, set_mode
from traceready.runtime.axes import allows
from traceready.runtime.backend import Backend, Captured, adopt, load_graph
from traceready.runtime.call import VALUE, Axis
from traceready.runtime.copying import on
from traceready.runtime.lending import borrowing
from traceready.verification.comparison import TOLERANCES
from traceready.verification.decoding import Decoding, first_step
from traceready.verification.devices import CPU, choose_device
from traceready.verification.fidelity import require_true_copies
from traceready.verification.handover import returning, step_of
from traceready.verification.inputs import Dynamic, Probe, Prober, Probes
from traceready.verification.judging import Judge
from traceready.verification.limits import Limits
from traceready.verification.naming import labels
from traceready.verification.options import Options
from traceready.verification.placing import arranged_for, rejection
from traceready.verification.report import EAGER
from traceready.verification.samples import calls_of
from traceready.verification.sensitivity import Sensitivity
from traceready.verification.state import State
from traceready.verification.steering import Effort
from traceready.verification.structure import as_function
from traceready.verification.trials import Trial
from traceready.verification.validity import EdgeProbe, beyond_samples, edge_probes
from traceready.verification.weights import Noise, load_checkpoint, perturbation


def device_for(
    original: nn.Module, candidate: Any, example: Call, options: Options
) -> torch.device:
    """Where to compare. Unless the options say otherwise, a graph runs where it was captured."""
    present = example.device_with(original)
    is_graph = isinstance(candidate, str | PathLike) or adopt(candidate, example) is not None
    is_fixed = is_graph and options.device == "auto" and present.type != "meta"
    return choose_device(present if is_fixed else options.device, present)


class Setting:
    """The models, inputs and trials of one `verify`. All are copies of the user's objects."""

    def __init__(
        self, original: nn.Module, candidate: Any, example: Call, options: Options
    ) -> None:
        self.options = options
        self.notes: list[str] = []
        self.gpu = device_for(original, candidate, example, options)
        """The device that is wanted. `device` is the CPU instead if the original fails there."""
        if isinstance(candidate, str | PathLike):
            step = step_of(original, example)  # It shows the classes that the file may name.
            seen = (step.after, step.result) if step else (example, None)
            candidate = replace(load_graph(Path(candidate), *seen), example=example)
        self.graph: Captured | None = adopt(candidate, example)
        self.has_candidate = candidate is not None and self.graph is None
        if self.has_candidate and not isinstance(candidate, nn.Module):
            kind = type(candidate).__name__
            raise TracereadyError(
                f"the candidate must be a Module, a graph or its file, got {kind}"
            )
        require_true_copies(example, original, candidate if self.has_candidate else None)
        self.original = self._own(original)
        self.candidate = self._own(candidate) if self.has_candidate else self.original
        self._dynamic: Dynamic = options.dynamic
        if options.dynamic_shapes is not None:
            self._dynamic = declared_axes(original, example, options.dynamic_shapes)
        self.example = self._cast(example)
        self.extra = [self._cast(call) for call in calls_of(original, options.inputs)]
        first = first_step(self.original, self.example)
        self.decoding = Decoding.find(self.original, first) if first else None
        self.unrun: list[str] = []
        """The inputs that could not be run, each with the reason."""
        self._fit_to_graph()
        self._free_ints()
        self.device = self._usable_device()
        self.probes = self._derive()
        edges = edge_probes(self.limits.edges, self.probes.inputs)
        self.edges = self.within_samples(edges, 0)
        """The inputs of size 1, and those on both sides of the model's decisions."""
        self.untried = [*self.limits.unrun, *beyond_samples(edges[len(self.edges) :])]
        """The model's decisions whose other side no check gets."""
        self._trials: dict[tuple[bool, bool], Trial] = {}
        self._sensitivities: dict[bool, Sensitivity] = {}

    def _fit_to_graph(self) -> None:
        """Give the example the cache that a given graph takes, and that graph the user's names."""
        options, decoding = self.options, self.decoding
        if self.graph is None:
            if options.input_names or options.outputs:
                raise TracereadyError("input_names and outputs are for a graph that you give")
            return
        outputs = as_function(options.outputs) if options.outputs else None
        graph = replace(self.graph, input_names=options.input_names, outputs=outputs)
        if decoding and decoding.starts_empty:
            self.example = decoding.later
        if decoding and decoding.settled:
            blank = decoding.without_settled(self.example)
            with suppress(TracereadyError):
                if not graph.backend.unread(replace(graph, example=blank)):
                    self.example = blank
        self.graph = replace(graph, example=self.example) if decoding else graph
        if decoding and not decoding.can_start_from(self.example):
            self.unrun.append("the example: tensors of length 0 do not stand for its empty cache")
        if decoding and not graph.backend.keeps_state and (altered := decoding.usual.altered):
            self.unrun.append(f"later steps: the graph has no input for {altered[0]}")
        if decoding and graph.backend.opens_objects and not outputs:  # As `capture` writes it.
            names = decoding.usual.unreturned
            self.original = self.candidate = returning(self.original, names, self.example)
        if unread := ", ".join(sorted(self.graph.backend.unread(self.graph))):
            self.notes.append(f"The graph has no input for {unread}.")

    def _free_ints(self) -> None:
        """Mark the ints that are declared to vary, and the counts in a cache."""
        if isinstance(self._dynamic, str):
            free = self.decoding.past if self.decoding and self._dynamic == "auto" else []
        else:
            free = [
                (n, axis)
                for n, axes in as_dims(self._dynamic, self.example).items()
                for axis in axes
            ]
        leaves = self.example.leaves
        numbers = tuple(name for name, axis in free if axis == VALUE and name in leaves)
        self.example, *self.extra = (
            replace(c, numbers=numbers) for c in (self.example, *self.extra)
        )
        if self.graph and numbers:
            self.graph = replace(self.graph, example=replace(self.graph.example, numbers=numbers))

    def _steps(self) -> list[Probe]:
        """A few steps of decoding, as far as the axes that may vary allow."""
        example, dynamic = self.example, self._dynamic
        if not self.decoding or not example.tensors.keys() & self.decoding.moving:
            return []
        steps = [Probe.of(label, call, example) for label, call in self.decoding.steps(example)]
        if dynamic == "auto" and not self.options.fixed_shapes:
            return steps
        dims = {} if isinstance(dynamic, str) else as_dims(dynamic, example)
        fit = (p for p in steps if all(axis in dims.get(name, ()) for name, axis in p.resized))
        return [probe for probe in fit if allows(dims, probe.call.sizes)]

    @property
    def labels(self) -> dict[Axis, str]:
        """A name for each dynamic axis."""
        return labels(self._prober, self.dynamic_axes, self.decoding.past if self.decoding else ())

    def _own(self, model: nn.Module) -> nn.Module:
        if any(map(nn.parameter.is_lazy, model.parameters())):
            raise TracereadyError("the model has lazy parameters: call it once before verifying it")
        if any(tensor.is_meta for tensor in (*model.parameters(), *model.buffers())):
            raise TracereadyError("the model is on the meta device, so it has no values to compare")
        model = on(model, CPU) if self.gpu == CPU else copy_model(model)
        set_mode(model, self.options.mode == "train")
        if self.options.checkpoint is not None:
            load_checkpoint(model, self.options.checkpoint)
        if self.options.dtype is not None:
            with borrowing():
                model.to(self.options.dtype)
        return model

    def _cast(self, call: Call) -> Call:
        dtype, call = self.options.dtype, call.to(CPU) if self.gpu == CPU else call
        return call.clone().map(lambda t: t.to(dtype) if dtype and t.is_floating_point() else t)

    def _usable_device(self) -> torch.device:
        on_cpu = rejection(self.original, self.example, CPU)
        self._runs_on_cpu, on_gpu = on_cpu is None, on_cpu
        if self.gpu != CPU:
            on_host = arranged_for(self.original, self.example, self.gpu).on_host
            self.example, *self.extra = (
                replace(call, on_host=on_host) for call in (self.example, *self.extra)
            )
            on_gpu = rejection(self.original, self.example, self.gpu)
        if on_gpu is not None and on_cpu is not None:
            raise TracereadyError(f"the original rejects the example ({self.example}): {on_gpu}")
        if on_gpu is not None and self.options.device != "auto":
            raise TracereadyError(f"the original does not run on {self.gpu}: {on_gpu}")
        device = self.gpu if on_gpu is None else CPU
        for number, call in enumerate(self.extra, 1):
            if reason := rejection(self.original, call, CPU if self._runs_on_cpu else device):
                raise TracereadyError(
                    f"the original rejects your input {number} ({call}): {reason}"
                )
        if on_gpu is not None:
            self.notes.append(f"Compared on the CPU, as the original fails on CUDA: {on_gpu}")
        if device == CPU:
            self.notes.append("CUDA numerics were not run.")
        return device

    def _derive(self) -> Probes:
        where, dynamic = CPU, self._dynamic
        if not self._runs_on_cpu:
            where, dynamic = self.device, "batch" if dynamic == "auto" else dynamic
            self.notes.append(
                "The original runs on CUDA only, so no size was guessed but the batch."
            )
        model = on(self.original, where)
        steps = self._steps()
        real = [*self.extra, *(step.call for step in steps)]
        cached = {name for name, _ in self.decoding.past} if self.decoding else ()
        example = self.example.to(where)
        self._prober = Prober(model, example, dynamic, self.options.seed, real, cached)
        found = self._prober.derive([*self.extra, *steps], self.options.samples)
        self.given = len(real)
        """How many of the inputs are not derived. They come last."""
        self.unrun += [f"{call}: the original ran out of memory" for call in self._prober.unrun]
        models = [model, on(self.candidate, where)] if self.has_candidate else [model]
        yours, effort = len(found.inputs) - self.given, Effort()
        if self.options.samples is not None:
            effort = effort._replace(inputs=min(effort.inputs, self.options.samples - yours + 1))
        self.limits = Limits(models, self._prober, found, effort, self.options.seed)
        inputs = (*found.inputs[:yours], *self.limits.arms, *found.inputs[yours:])
        varied = {axis for probe in found.inputs for axis in probe.resized}
        for name, axes in found.axes.items():
            if unvaried := [axis for axis in axes if (name, axis) not in varied]:
                self.notes.append(f"No other size was tried for axes {unvaried} of {name}.")
        if not found.axes:
            self.notes.append("Only the example's shape was tried.")
        self.varied = {
            name: tuple(axis for axis in axes if (name, axis) in varied)
            for name, axes in found.axes.items()
        }
        return Probes(tuple(replace(p, call=p.call.to(self.device)) for p in inputs), found.axes)

    @property
    def dynamic_axes(self) -> Dims:
        """The axes that a capture is to keep dynamic."""
        return {} if self.options.fixed_shapes else self.probes.axes

    @cached_property
    def subject(self) -> nn.Module:
        """The candidate on the device."""
        return on(self.candidate, self.device) if self.has_candidate else self._reference

    @cached_property
    def _reference(self) -> nn.Module:
        return on(self.original, self.device)

    def judge(self, check: str) -> Judge:
        """A new judge for `eager` or for a target."""
        return Judge(self._tolerance(check), forgives_rounding=self.options.tolerance is None)

    def _tolerance(self, check: str | None) -> float:
        """The user's, or else that of the least precise float type in the model or its inputs."""
        if self.options.tolerance is not None:
            return self.options.tolerance
        tensors = (*self.original.parameters(), *self.example.tensors.values())
        known = [TOLERANCES[tensor.dtype] for tensor in tensors if tensor.dtype in TOLERANCES]
        outputs = self.trial(False, self.options.mode == "train").expected[0]
        values = outputs.outputs.values() if outputs else ()
        known += [TOLERANCES.get(v.dtype, 0.0) for v in values if isinstance(v, torch.Tensor)]
        return (max(known, default=0.0) or TOLERANCES[torch.float32]) / (
            10 if check == EAGER else 1
        )

    @cached_property
    def noise(self) -> Noise:
        own = self.options.weights == "own"
        return Noise() if own else perturbation(self.original, self.options.seed)

    def write_out_gains(self) -> None:
        """From now on, let the trials with larger weights hold those in memory."""
        self.noise = replace(self.noise, is_written_out=True)
        self._trials.clear()
        self._sensitivities.clear()

    def trial(self, perturbed: bool, training: bool) -> Trial:
        if (perturbed, training) not in self._trials:
            noise = self.noise if perturbed else replace(self.noise, added={})
            trial = Trial(self._reference, self.probes.inputs, training, noise, self.options.seed)
            self._trials[perturbed, training] = trial
        return self._trials[perturbed, training]

    def within_samples(self, probes: Sequence[EdgeProbe], taken: int) -> list[EdgeProbe]:
        """As many of `probes` as `samples` allows, after the ordinary ones and `taken` others."""
        if self.options.samples is None:
            return list(probes)
        derived = len(self.probes.inputs) - 1 - self.given
        return list(probes[: max(self.options.samples - derived - taken, 0)])

    def beyond(self, numbers: Iterable[int]) -> list[Probe]:
        """Inputs on which one set of axes after the other is just longer than each number."""
        groups = self._prober.groups
        sizes = (dict.fromkeys(axes, number + 1) for number in numbers for axes in groups)
        found = filter(None, (self._prober.attempt("another size", one) for one in sizes))
        return [replace(probe, call=probe.call.to(self.device)) for probe in found]

    def further_probes(self, backend: Backend) -> list[Probe]:
        """The inputs that `backend` asks for."""
        example, *others = (p.call.to(self._prober.example.device) for p in self.probes.inputs)

        def resize(sizes: Mapping[Axis, int]) -> Call | None:
            probe = self._prober.attempt(
                "", {a: n for a, n in sizes.items() if a not in self._prober.sums}
            )
            return probe.call if probe else None

        calls = enumerate(backend.further_inputs(example, others, resize), 2)
        return [Probe.of(f"call {n}", call.to(self.device), example) for n, call in calls]

    def trials(self, check: str) -> Iterator[Trial]:
        """One for each mode and each kind of weights that the options ask for.

        More follow if an output of the original hardly depends on the input in those.
        """
        mode = self.options.mode or ("both" if check == EAGER else "eval")
        for training in {"eval": [False], "train": [True], "both": [False, True]}[mode]:
            yield from self._usual_trials(training)
            sensitivity = self.sensitivity(training)
            stronger = None if self.options.weights == "own" else sensitivity.with_larger_weights
            yield from filter(None, [stronger])
            if self.graph or not sensitivity.is_enough(stronger):  # A graph's weights may be fixed.
                yield from filter(None, [sensitivity.with_larger_inputs])

    def _usual_trials(self, training: bool) -> list[Trial]:
        weights = [False]
        if self.noise:
            weights = [True] if self.options.weights == "perturbed" else [False, True]
        return [self.trial(perturbed, training) for perturbed in weights]

    def sensitivity(self, training: bool) -> Sensitivity:
        """How much the original's outputs depend on its input, in one mode."""
        if training not in self._sensitivities:
            trials = self._usual_trials(training)
            self._sensitivities[training] = Sensitivity(trials, self._tolerance(None))
        return self._sensitivities[training]

    @cached_property
    def state(self) -> State:
        """What a call changes in the candidate, in the mode of the graphs."""
        trial = self.trial(bool(self.noise), self.options.mode == "train")
        return State(trial.copy(self.subject), self.probes.inputs[0].call)

    @cached_property
    def unrepeatable(self) -> str | None:
        """How the original differs from itself on one input and seed, if it does."""
        trial = next(self.trials(EAGER))
        if trial.expected[0] is None:
            return None
        fault = Judge(self._tolerance(None)).compare(trial, 0, trial.copy(trial.original))
        return fault.reason if fault else None

"""One call from a model to a verified graph: prepare, capture, run the passes, verify."""

import gc
import os
import warnings
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from torch import nn

from traceready.errors import TracereadyError
from traceready.passes import PassError
from traceready.passes.pipeline import pass_name, run_pass
from traceready.preparation.preparing import best_candidate
from traceready.runtime import (
    Call,
    Captured,
    CaptureError,
    Dims,
    backend_of,
    capture_graph,
    quiet,
    summarise,
    working_on,
)
from traceready.runtime.backend import require_target
from traceready.runtime.lending import is_lending
from traceready.runtime.progress import announce, progress_shown
from traceready.runtime.sandbox import older_objects_frozen
from traceready.verification import Options, Report, Verdict, VerificationError, Verifier
from traceready.verification.judging import RAISES
from traceready.verification.placing import placed
from traceready.verification.samples import example_and_others
from traceready.verification.setting import device_for
from traceready.verification.verifier import NOT_UPDATED
from traceready.workflows.caches import Cache
from traceready.workflows.drafts import draft_of, require_writable
from traceready.workflows.explicit_state import ExplicitState, are_tensors
from traceready.workflows.failures import blockers_of, with_remedies

_NOT_FOR_CAPTURE = ("targets", "eager", "placement", "outputs")


def capture(
    model: nn.Module,
    args: Any = (),
    target: str = "export",
    kwargs: Mapping[str, Any] | None = None,
    *,
    ignore: str | Iterable[str] = (),
    guards: bool = True,
    patches: Mapping[Any, Any] | None = None,
    first_step: bool = True,
    f: str | os.PathLike[str] | None = None,
    **options: Any,
) -> Any:
    """Prepare `model`, capture it, and return the graph once it has been compared with the model.

    The graph is for the model's present mode and the example's device. Each axis that can stay
    dynamic does, and a warning gives the conditions that are left.

    Args:
        model: The model. It is not changed.
        args: The positional arguments of an example call.
        target: "fx", "trace", "script", "export" or "onnx".
        kwargs: The example's keyword arguments.
        ignore: The rules or topics that `prepare` is not to apply.
        guards: False leaves out the guards that torch's own graph lacks, which for ONNX is all of
            them. The graph is then silently wrong outside the range that a warning gives.
        patches: Your own replacements for methods and functions, as for `prepare`.
        first_step: False has an ONNX graph take all of a cache as inputs, also the parts that it
            would have to compute in the first step of decoding.
        f: A file to save the graph in, once it has passed.
        **options: The options of `verify`, and those of `torch.onnx.export` or
            `torch.export.export`. The axes in `dynamic_shapes` must stay dynamic.

    Returns:
        torch's own GraphModule, ScriptModule, ExportedProgram or ONNXProgram.

    Raises:
        VerificationError: No graph was equal to the model. The error has the report.
    """
    if f is not None:
        require_writable(Path(f))
    call, options["inputs"] = example_and_others(model, args, kwargs, options.get("inputs", ()))
    with working_on(call, model), progress_shown(), older_objects_frozen():
        capturer = Capturer(model, call, target, ignore, options, guards, patches, first_step)
        outcome = capturer.run()
        if f is not None:
            with draft_of(Path(f)) as draft:
                capturer.save(outcome, draft.file).raise_on_failure()
                draft.keep()
        program, caveats, has_loans = outcome.graph.program, outcome.caveats, is_lending()
    if has_loans:
        del capturer, outcome
        gc.collect()
        program = backend_of(target).standalone(program)
    for caveat in caveats:
        warnings.warn(f"traceready.capture: {caveat}", stacklevel=2)
    return program


class Outcome(NamedTuple):
    graph: Captured
    report: Report
    caveats: tuple[str, ...]
    """What the user would not expect of the graph, although it is right."""


class Capturer:
    """`capture` for callers that want the report, or the graph in a file."""

    def __init__(
        self,
        model: nn.Module,
        example: Call,
        target: str,
        ignore: str | Iterable[str],
        options: Mapping[str, Any],
        guards: bool = True,
        patches: Mapping[Any, Any] | None = None,
        first_step: bool = True,
    ) -> None:
        self.backend, self.guards = require_target(target), guards
        own = self.backend.settings
        self._settings = {name: value for name, value in options.items() if name in own}
        options = {name: value for name, value in options.items() if name not in own}
        options |= self.backend.checked(example, self._settings)
        if not self.backend.is_portable:
            raise TracereadyError(f"{target} gives no graph to keep: use prepare, and then verify")
        if unfit := [name for name in options if name in _NOT_FOR_CAPTURE]:
            raise TracereadyError(f"{unfit[0]} is an option of verify, but not of capture")
        if options.get("mode") == "both":
            raise TracereadyError("a graph is captured in one mode: give eval or train")
        present = example.device_with(model)
        usual = {"mode": "train" if model.training else "eval", "device": present}
        self.options = Options.of(usual | options | {"targets": (), "placement": False}, own)
        device = device_for(model, None, example, self.options)
        self._working = partial(working_on, example, model, on_gpu=device.type == "cuda")
        with self._working():
            if device.type != present.type or device.index not in (None, present.index):
                model, example = placed(model, example, device, self.options.device == "auto")
            self._cache = Cache(model, example, self.backend, self.options, first_step)
            self._prepare(model, ignore, patches)

    def _prepare(
        self, model: nn.Module, ignore: str | Iterable[str], patches: Mapping[Any, Any] | None
    ) -> None:
        example, targets = self._cache.example, filter(None, (self.backend.name, self.backend.via))
        ready = best_candidate(model, example, targets, ignore, patches=patches)
        dropped = ready.changes.dropped
        self._left = [n._replace(reason=f"its fix was dropped, as {n.reason}") for n in dropped]
        self._left += ready.changes.left
        original, candidate = map(self._cache.returned_by, (model, ready.model))
        self._verifier = Verifier(original, candidate, example, self.options)
        self._explicit = self._explicit_state()
        if made := self._explicit:
            self._verifier = Verifier(made.original, made.candidate, made.example, made.options)
        self._verifier.accepts_limits = True
        self._setting = self._verifier.setting

    def _explicit_state(self) -> ExplicitState | None:
        """State that cannot be passed along stays where it is, and the verifier then names it."""
        if self.backend.keeps_state:
            return None
        setting = self._verifier.setting
        with self._verifier.sandbox():
            paths = setting.state.needed(setting.state.changed)
            if not paths or not are_tensors(setting.candidate, paths):
                return None
            return ExplicitState(setting, setting.state.with_companions(paths))

    def run(self) -> Outcome:
        """The first graph that passes. Otherwise it raises, with the report on the first."""
        with self._working():
            return self._first_that_passes()

    def _first_that_passes(self) -> Outcome:
        refusals: list[Report] = []
        model, call = self._setting.subject, self._setting.probes.inputs[0].call
        for axes, via in self._ways():
            announce(f"capturing for {self.backend.name}")
            try:
                source = capture_graph(model, via, call).program if via else model
                graph = capture_graph(
                    source, self.backend.name, call, axes, best=True, settings=self._settings
                )
                graph = self._guarded(graph)
            except CaptureError as error:
                refusals.append(self._verifier.report_failure(error))
                continue
            graph, report, caveats = self._after_passes(graph)
            if report.ok:
                refusal = refusals[0].results[0].detail if via else None
                caveats += (
                    *self.backend.caveats(graph, model, refusal),
                    *self._limits(graph, report),
                    *self._cache.caveats,
                )
                if self._explicit:
                    caveats += (self._explicit.caveat,)
                return Outcome(graph, report, caveats)
            refusals.append(report)
        raise VerificationError(self._explained(refusals[0]))

    def save(self, outcome: Outcome, file: Path) -> Report:
        """Write the graph. Returns the report on what the file gives back, with the caveats."""
        graph, report, caveats = outcome
        try:
            with quiet():
                loaded = self.backend.save(graph.program, file, **self._settings)
        except Exception as error:
            problem = f"the {graph.target} graph is right, but torch cannot save and load it"
            raise TracereadyError(f"{problem}: {summarise(error)}") from error
        if loaded is not None:
            # A file keeps its guards, but not their lines.
            conditions = report.results[0].conditions
            report = self.judge(replace(graph, program=loaded))
            report = replace(report, results=(replace(report.results[0], conditions=conditions),))
        if needed := ", ".join(self.backend.imports(graph.program)):
            caveats += (f"the graph calls Python code, so loading it imports {needed}",)
        return replace(report, notes=(*report.notes, *(f"Note: {text}" for text in caveats)))

    def judge(self, graph: Captured) -> Report:
        """A graph may raise at another shape, unless the user has said that the shape varies."""
        announce("comparing the graph with the model")
        report = self._verifier.report_on(graph)
        return replace(report, fixed_shapes=self.options.fixed_shapes or not self._is_declared)

    @property
    def _is_declared(self) -> bool:
        options = self.options
        return (
            options.dynamic != "auto" or options.dynamic_shapes is not None or any(options.inputs)
        )

    def _ways(self) -> Iterator[tuple[Dims, str | None]]:
        """The dynamic axes and the target to go through, for each attempt in turn."""
        axes = self._setting.dynamic_axes
        yield axes, None
        if self.backend.via:
            yield axes, self.backend.via
        if self.backend.takes_axes and axes and not self._is_declared:
            batch = {name: {0: dims[0]} for name, dims in axes.items() if 0 in dims}
            if batch and batch != axes:
                yield batch, None
            yield {}, None

    def _guarded(self, graph: Captured) -> Captured:
        """The graph with a guard for each of its conditions, unless the user wants none."""
        if not self.guards:
            self.backend.drop_checks(graph.program)
        ties = self.backend.name_axes(graph, lambda: self._setting.labels)
        if not (missing := [*self._verifier.missing_guards(graph), *ties]):
            return graph
        if not self.guards:
            checked = [one for one in self.backend.size_conditions(graph) if one.is_guarded]
            return replace(graph, assumed=[*checked, *missing])
        try:
            return replace(graph, program=self.backend.guarded(graph, missing), guarded=missing)
        except Exception as error:
            reason = f"it cannot keep its conditions: {summarise(error)}"
            raise CaptureError(graph.target, reason, None) from error

    def _after_passes(self, graph: Captured) -> Outcome:
        """The graph after those of its passes that leave it right."""
        report, caveats = None, []
        for step in self.backend.passes(graph, self.options.fixed_shapes):
            try:
                program, modified = run_pass(step, graph.program)
            except PassError as error:
                caveats.append(f"a pass was left out: {error}")
                continue
            changed = replace(graph, program=program)
            if modified and (judged := self.judge(changed)).ok:
                graph, report = changed, judged
            elif modified:
                caveats.append(f"left out because the graph then differed: {pass_name(step)}")
        return Outcome(graph, report or self.judge(graph), tuple(caveats))

    def _limits(self, graph: Captured, report: Report) -> Iterator[str]:
        result = report.results[0]
        if graph.assumed:
            valid = result.validity or "; ".join(map(str, result.conditions))
            yield f"the graph has no guards of ours, and may be silently wrong unless {valid}"
        elif result.validity and not self.options.fixed_shapes:
            yield f"the graph is valid only while {result.validity}"
        yield from (
            note for note in result.notes if note.startswith(("not run", RAISES, NOT_UPDATED))
        )
        if result.verdict is Verdict.STATIC and not self.options.fixed_shapes:
            axes = "; ".join(f"{name} {list(fixed)}" for name, fixed in result.fixed_axes.items())
            where = f" See {result.location}." if result.location else ""
            yield f"the graph raises at other sizes of these axes: {axes}.{where}"

    def _explained(self, report: Report) -> Report:
        setting, blockers = self._setting, []
        if not report.results[0].compared and report.results[0].verdict is Verdict.FAILS:
            announce("looking for all that stands in the way")
            call = setting.probes.inputs[0].call
            blockers = blockers_of(self.backend, setting.subject, call, setting.dynamic_axes)
        if self.options.mode == "train":
            note = "The model is in train mode. To capture it for inference, call model.eval()."
            report = replace(report, notes=(*report.notes, note))
        return with_remedies(report, blockers, self._left)

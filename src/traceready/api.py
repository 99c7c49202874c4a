"""One call from a model to a verified graph: prepare, capture, run the passes, verify."""

import warnings
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import nn

from traceready import graph as graphs
from traceready.errors import TracereadyError
from traceready.graph import Call, Captured, CaptureError
from traceready.graph.axes import Dims
from traceready.graph.capturing import require_target
from traceready.live import changes, prepare
from traceready.passes import FoldSizes, NameConstants, PassError, RemoveIntCasts, int_casts
from traceready.targets import EXPORT, FX, ONNX, SCRIPT, TRACE
from traceready.verification import Options, Report, Verdict, VerificationError, Verifier

_NOT_FOR_CAPTURE = ("targets", "eager", "placement")
_MOST_LEFT = 10


def capture(
    model: nn.Module,
    args: Any = (),
    target: str = EXPORT,
    kwargs: Mapping[str, Any] | None = None,
    *,
    ignore: str | Iterable[str] = (),
    **options: Any,
) -> Any:
    """Return torch's own GraphModule, ScriptModule, ExportedProgram or ONNXProgram for `model`.

    The graph has been compared with the model, in the model's present mode and on the example's
    device; if it differs, this raises VerificationError with the report. Each axis that can stay
    dynamic does, and a warning names those that could not. Axes that are declared in
    `dynamic_shapes`, as for `torch.export.export`, must stay dynamic.

    `ignore` names rules that `prepare` is not to apply. `options` are those of `verify`.
    """
    outcome = Capturer(model, Call.of(model, args, kwargs), target, ignore, options).run()
    for caveat in outcome.caveats:
        warnings.warn(f"traceready.capture: {caveat}", stacklevel=2)
    return outcome.graph.program


@dataclass(frozen=True)
class Outcome:
    graph: Captured
    report: Report
    caveats: tuple[str, ...]
    """What the user would not expect of the graph, although it is right."""


@dataclass(frozen=True)
class _Way:
    """One way to capture."""

    axes: Dims
    through_fx: bool = False


class Capturer:
    """`capture` for callers that want the report, or want to judge a saved copy of the graph."""

    def __init__(
        self,
        model: nn.Module,
        example: Call,
        target: str,
        ignore: str | Iterable[str],
        options: Mapping[str, Any],
    ) -> None:
        require_target(target)
        if unfit := [name for name in options if name in _NOT_FOR_CAPTURE]:
            raise TracereadyError(f"{unfit[0]} is an option of verify, but not of capture")
        if options.get("mode") == "both":
            raise TracereadyError("a graph is captured in one mode: give eval or train")
        usual = {"mode": "train" if model.training else "eval", "device": example.device}
        self.options = Options.of(usual | dict(options) | {"targets": (), "placement": False})
        self.target = target
        targets = (target, FX) if target == SCRIPT else (target,)
        ready = prepare(model, example.args, example.kwargs, targets=targets, ignore=ignore)
        self._left = changes(ready).left
        self._verifier = Verifier(model, ready, example, self.options)
        self._setting = self._verifier.setting

    def run(self) -> Outcome:
        """The first way that gives a graph which passes. Otherwise the first way's report."""
        refusals: list[Report] = []
        for way in self._ways():
            try:
                graph = self._captured(way)
            except CaptureError as error:
                refusals.append(self._verifier.report_failure(error))
                continue
            for version, caveats in self._versions(graph):
                report = self.judge(version)
                if report.ok:
                    caveats += self._caveats(version, report, way, refusals)
                    return Outcome(version, report, tuple(caveats))
            refusals.append(report)
        raise VerificationError(replace(refusals[0], notes=(*refusals[0].notes, *self._advice())))

    def judge(self, graph: Captured) -> Report:
        """A graph may raise at another shape, unless the user has said that the shape varies."""
        report = self._verifier.report_on(graph)
        return replace(report, fixed_shapes=self.options.fixed_shapes or not self._is_declared)

    @property
    def _is_declared(self) -> bool:
        options = self.options
        return (
            options.dynamic != "auto" or options.dynamic_shapes is not None or any(options.inputs)
        )

    def _ways(self) -> Iterator[_Way]:
        """ONNX keeps no guard but a fixed size, so it may need fewer dynamic axes to be right."""
        axes = {} if self.options.fixed_shapes else self._setting.probes.axes
        yield _Way(axes)
        if self.target == SCRIPT:
            yield _Way(axes, through_fx=True)
        if self.target in (EXPORT, ONNX) and axes and not self._is_declared:
            batch = {name: {0: dims[0]} for name, dims in axes.items() if 0 in dims}
            if batch and batch != axes:
                yield _Way(batch)
            yield _Way({})

    def _captured(self, way: _Way) -> Captured:
        model, call = self._setting.subject, self._setting.probes.inputs[0].call
        if way.through_fx:
            model = graphs.capture(model, FX, call).program
        return graphs.capture(model, self.target, call, way.axes)

    def _versions(self, graph: Captured) -> Iterator[tuple[Captured, list[str]]]:
        """The graph after the passes and then, in case they broke it, without them."""
        passes: list[Any] = [NameConstants()] if self.target in (FX, EXPORT) else []
        if self.target in (TRACE, SCRIPT):
            passes.append(RemoveIntCasts())
        if self.target == FX and self.options.fixed_shapes:
            passes.append(FoldSizes(graph.example.args, graph.example.kwargs))
        program, applied, caveats = graph.program, [], []
        for step in passes:
            try:
                result = step(program)
            except PassError as error:
                caveats.append(f"a pass was left out: {error}")
                continue
            if result.modified:
                program = result.graph_module
                applied.append(type(step).__name__)
        if applied:
            yield Captured(self.target, program, graph.example), caveats
            caveats = [*caveats, f"left out because the graph then differed: {', '.join(applied)}"]
        yield graph, caveats

    def _caveats(
        self, graph: Captured, report: Report, way: _Way, refusals: list[Report]
    ) -> Iterator[str]:
        result = report[self.target]
        if self.target == SCRIPT:
            reason = changes(self._setting.subject).script_fallback
            if reason := refusals[0][SCRIPT].detail if way.through_fx else reason:
                yield f"scripted the FX graph, as the model's own code does not script: {reason}"
        if result.verdict is Verdict.STATIC and not self.options.fixed_shapes:
            axes = "; ".join(f"{name} {list(fixed)}" for name, fixed in result.fixed_axes.items())
            where = f" See {result.location}." if result.location else ""
            yield f"the graph raises at other sizes of these axes: {axes}.{where}"
        if isinstance(graph.program, torch.jit.ScriptModule) and (left := int_casts(graph.program)):
            lines = ", ".join(dict.fromkeys(str(place or "no known line") for place in left))
            yield f"aten::Int remains where a float or a tensor's contents become an int: {lines}"

    def _advice(self) -> Iterator[str]:
        if self.options.mode == "train":
            yield "The model is in train mode. To capture it for inference, call model.eval()."
        yield from (f"prepare left {note}" for note in self._left[:_MOST_LEFT])

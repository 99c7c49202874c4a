"""Run the checks: eager, then each target, then placement."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import torch
from torch import nn

from traceready.errors import TracereadyError
from traceready.graph import Call, Captured, CaptureError, capture, seeded, unavailable
from traceready.graph.copying import set_mode
from traceready.graph.onnx_runtime import runs_on_cuda
from traceready.targets import DEFAULT_TARGETS, EXPORT, ONNX, SCRIPT, TRACE, parse_targets
from traceready.verification.comparison import compare_leaves, leaves
from traceready.verification.devices import CPU, exact_arithmetic
from traceready.verification.explaining import explain, with_rules
from traceready.verification.options import Options
from traceready.verification.placement import check_moved, check_placement
from traceready.verification.replay import Fault, Tally, Trial
from traceready.verification.report import EAGER, PLACEMENT, Clue, Report, Result, Verdict
from traceready.verification.setting import Setting
from traceready.verification.weights import perturb


def verify(
    original: nn.Module,
    candidate: Any = None,
    args: Any = None,
    kwargs: Mapping[str, Any] | None = None,
    **options: Any,
) -> Report:
    """Compare `candidate`, and each graph captured from it, with `original` in eager.

    `verify(model, args)` checks a model's own captures. `candidate` may also be a graph that is
    captured already. `Options` lists the keywords. Nothing that is passed in is changed.
    """
    if isinstance(candidate, tuple | list | torch.Tensor):
        candidate, args, kwargs = None, candidate, kwargs if args is None else args
    if args is None and kwargs is None:
        raise TracereadyError("verify needs example arguments, as in verify(model, (x,))")
    example = Call.of(original, () if args is None else args, kwargs)
    verifier = Verifier(original, candidate, example, Options.of(options))
    return verifier.report(*(list(verifier.check(name))[-1] for name in verifier.checks))


class Verifier:
    """`verify` one check at a time, for callers that show progress or set a time limit."""

    def __init__(
        self, original: nn.Module, candidate: Any, example: Call, options: Options
    ) -> None:
        self.options = options
        targets = DEFAULT_TARGETS if options.targets is None else options.targets
        self._targets = parse_targets(targets) if targets or isinstance(targets, str) else ()
        self._named = () if options.targets is None else self._targets
        with self._sandbox():
            self.setting = Setting(original, candidate, example, options)

    @contextmanager
    def _sandbox(self) -> Iterator[None]:
        with seeded(self.options.seed), exact_arithmetic(), torch.inference_mode(False):
            yield

    @property
    def checks(self) -> tuple[str, ...]:
        if self.setting.graph is not None:
            own, named = self.setting.graph.target, self._named
            alike = (TRACE, SCRIPT) if own in (TRACE, SCRIPT) else (own,)  # Once saved, they are.
            return (own, *(target for target in named if target not in alike))
        eager = [EAGER] if self.setting.has_candidate and self.options.eager else []
        return (*eager, *self._targets, *([PLACEMENT] if self.options.placement else []))

    def report(self, *results: Result) -> Report:
        setting = self.setting
        return Report(
            results,
            str(setting.device),
            str(torch.__version__),
            tuple(map(str, setting.probes.inputs)),
            {name: axes for name, axes in setting.varied.items() if axes},
            tuple(setting.notes),
            self.options.fixed_shapes,
            self._named,
        )

    def report_on(self, graph: Captured) -> Report:
        """Judge one graph. The inputs and the original's results serve each graph in turn."""
        before, self.setting.graph = self.setting.graph, graph
        try:
            return self.report(list(self.check(graph.target))[-1])
        finally:
            self.setting.graph = before

    def report_failure(self, error: CaptureError) -> Report:
        return self.report(with_rules(_failure(error)))

    def check(self, name: str) -> Iterator[Result]:
        """Yield the verdict as soon as it is known, and then again with what explains it."""
        with self._sandbox():
            result, fault, graph = self._judge(name)
        yield result
        with self._sandbox():
            if graph and self.options.placement and not self.setting.graph and name != ONNX:
                result = replace(result, moved=check_moved(self.setting, graph))
            if self.options.locate and fault:
                result = replace(result, clues=explain(self.setting.subject, name, fault))
        yield with_rules(result) if self.options.locate else result

    def _judge(self, name: str) -> tuple[Result, Fault | None, Captured | None]:
        """The result, the run to blame, and the graph if it was right on the example."""
        if name == PLACEMENT:
            return check_placement(self.setting), None, None
        if name != EAGER and (reason := unavailable(name)):
            return Result(name, Verdict.SKIPPED, reason), None, None
        if self.setting.graph and name != (own := self.setting.graph.target):
            reason = f"the candidate is a graph for {own} already: give the model to capture it"
            return Result(name, Verdict.SKIPPED, reason), None, None
        tally = Tally(name, self.setting.tolerance(name), self.options.tolerance is None)
        graph = None
        try:
            if name == EAGER:
                self._replay_eager(tally)
            else:
                graph = self._replay_graphs(tally)
        except CaptureError as error:
            return _failure(error), None, None
        result = tally.result()
        suspect = result.verdict in (Verdict.WRONG, Verdict.INCONCLUSIVE) or result.notes
        if suspect and (drift := self.setting.unrepeatable):
            detail = f"the original is not deterministic: run twice with one seed, its {drift}"
            return replace(result, verdict=Verdict.INCONCLUSIVE, detail=detail), None, None
        if name == EAGER and (mismatch := self._state_mismatch()):
            if tally.fault:
                return replace(result, notes=(*result.notes, mismatch)), tally.fault, None
            return replace(result, verdict=Verdict.WRONG, detail=mismatch), None, None
        return result, tally.fault, None if tally.settled else graph

    def _state_mismatch(self) -> str | None:
        models = (self.setting.candidate, self.setting.original)
        got, want = (leaves(model.state_dict(), "state_dict") for model in models)
        comparison = compare_leaves(got, want, tolerance=0.0)
        return None if comparison.equal else str(comparison)

    def _trials(self, tally: Tally) -> Iterator[Trial]:
        for trial in self.setting.trials(tally.name):
            if tally.settled:
                return
            if trial.expected[0] is None:
                tally.note(f"not compared {trial.describe(trial.probes[0])}: the original raises")
            else:
                yield trial

    def _replay_eager(self, tally: Tally) -> None:
        for trial in self._trials(tally):
            model = trial.prepare(self.setting.subject)
            tally.replay(trial, model, model)
            if self.options.gradients is not False and not tally.settled:
                model = trial.prepare(self.setting.subject)
                tally.replay_gradients(trial, model, model)

    def _replay_graphs(self, tally: Tally) -> Captured | None:
        """Capture and replay for each trial. Returns the first graph."""
        first = None
        for trial in self._trials(tally):
            graph = self._graph(trial, tally)
            if graph is None:
                continue
            first = first or graph
            # Replays change a graph's state, so each kind of replay gets its own.
            spare: Callable[[], Captured] = graph.copy
            if self.options.gradients or self.options.mode == "both":
                spare = graph.copy().copy
            tally.replay(trial, graph, graph.module)
            if self.options.gradients and not tally.settled:
                self._replay_gradients(trial, spare(), tally)
            if self.options.mode == "both" and not tally.settled and not self.setting.graph:
                self._replay_switched(trial, spare(), tally)
        if tally.name == ONNX and self.setting.device != CPU and not runs_on_cuda():
            tally.note("ONNX Runtime ran on the CPU: this build has no CUDA provider")
        return first

    def _graph(self, trial: Trial, tally: Tally) -> Captured | None:
        """The graph for one trial: captured anew, or the given one in that trial's state."""
        given = self.setting.graph
        if given is None:
            axes = {} if self.options.fixed_shapes else self.setting.probes.axes
            return capture(
                trial.prepare(self.setting.subject), tally.name, trial.probes[0].call, axes
            )
        graph = given.copy()
        if trial.changes:
            if graph.module is None or not _has_weights(graph.module, trial):
                tally.note("not compared with perturbed weights: the graph has them built in")
                return None
            perturb(graph.module, trial.changes)
        if graph.module is not None and graph.target != EXPORT:
            set_mode(graph.module, trial.training)
        return graph

    def _replay_gradients(self, trial: Trial, graph: Captured, tally: Tally) -> None:
        if graph.module is None:
            tally.note("gradients were not compared: ONNX has none")
        else:
            tally.replay_gradients(trial, graph, graph.module)

    def _replay_switched(self, trial: Trial, graph: Captured, tally: Tally) -> None:
        """Export and ONNX cannot be switched. The others accept `.train()`, and may ignore it."""
        if graph.module is not None and graph.target != EXPORT:
            other = self.setting.trial(bool(trial.changes), not trial.training)
            set_mode(graph.module, other.training)
            remark = f", after a capture in {'train' if trial.training else 'eval'} mode"
            tally.replay(other, graph, graph.module, remark)


def _failure(error: CaptureError) -> Result:
    where = error.location
    clues = (Clue("capture stops here", where, where.module),) if where else ()
    return Result(error.target, Verdict.FAILS, error.reason, clues=clues)


def _has_weights(module: nn.Module, trial: Trial) -> bool:
    """Whether the graph holds the weights as the original does, rather than fused or folded."""
    held = dict(module.named_parameters(remove_duplicate=False))
    known = dict(trial.original.named_parameters(remove_duplicate=False))
    same = all(n in known and torch.equal(w, known[n].to(w)) for n, w in held.items())
    return same and any(name in held for name in trial.changes)

"""Run the checks: eager, then each target, then placement."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import torch
from torch import nn

from traceready.errors import TracereadyError
from traceready.runtime import Call, overridden, seeded, set_mode, working_on
from traceready.runtime.backend import (
    Captured,
    CaptureError,
    backend_of,
    capture_graph,
    installed_backends,
    unavailable,
)
from traceready.runtime.conditions import Reason, SizeCondition
from traceready.runtime.lending import borrowing, is_lending
from traceready.runtime.preserving import preserved
from traceready.targets import DEFAULT_TARGETS, parse_targets
from traceready.verification.attributes import line_that_changes
from traceready.verification.comparison import compare_leaves, leaves
from traceready.verification.explaining import explain, with_rules
from traceready.verification.foreign import changed_weight, other_structure
from traceready.verification.inputs import Probe
from traceready.verification.judging import Fault, Judge, Subject
from traceready.verification.options import Options
from traceready.verification.placement import check_moved, check_placement
from traceready.verification.report import EAGER, PLACEMENT, Clue, Report, Result, Verdict
from traceready.verification.samples import example_and_others
from traceready.verification.setting import Setting, device_for
from traceready.verification.trials import Trial
from traceready.verification.validity import Validity, needed_guards
from traceready.verification.weights import perturb

NOT_UPDATED = "the graph does not update"
"""How a note starts that names buffers which only the model updates."""

_MOST_NAMED = 4


def verify(
    original: nn.Module,
    candidate: Any = None,
    args: Any = None,
    kwargs: Mapping[str, Any] | None = None,
    **options: Any,
) -> Report:
    """Compare `candidate`, and each graph captured from it, with `original` in eager.

    Args:
        original: The model whose eager results count as right. Nothing passed in is changed.
        candidate: A changed model, a graph that is captured or compiled already, or its file.
            `verify(model, args)` leaves it out, and checks the model's own captures.
        args: The positional arguments of an example call.
        kwargs: Its keyword arguments.
        **options: The fields of `Options`, such as `targets="export,onnx"`.

    Returns:
        A verdict for each check. A failed check does not raise.
    """
    if isinstance(candidate, tuple | list | torch.Tensor | Mapping):
        candidate, args, kwargs = None, candidate, kwargs if args is None else args
    example, others = example_and_others(original, args, kwargs, options.get("inputs", ()))
    if args is None and kwargs is None and not example.arguments:
        raise TracereadyError("verify needs example arguments, as in verify(model, (x,))")
    chosen = Options.of(options | {"inputs": others})
    with working_on(example, original, candidate):
        verifier = Verifier(original, candidate, example, chosen)
        return verifier.report(*(list(verifier.check(name))[-1] for name in verifier.checks))


class Verifier:
    """`verify` one check at a time, for callers that show progress or set a time limit."""

    def __init__(
        self, original: nn.Module, candidate: Any, example: Call, options: Options
    ) -> None:
        self.options, self._original = options, original
        self._again: dict[Any, tuple[Trial, Captured]] = {}
        self.accepts_limits = False
        """Whether a graph passes that raises beyond a limit, such as a test in the model."""
        targets = DEFAULT_TARGETS if options.targets is None else options.targets
        self._targets = parse_targets(targets) if targets or isinstance(targets, str) else ()
        self._named = () if options.targets is None else self._targets
        self._subjects = example, original, candidate
        self._on_gpu = device_for(original, candidate, example, options).type == "cuda"
        with self.sandbox():
            self.setting = Setting(original, candidate, example, options)

    @contextmanager
    def sandbox(self) -> Iterator[None]:
        """What each run of the models needs around it."""
        with (
            working_on(*self._subjects, on_gpu=self._on_gpu),
            seeded(self.options.seed),
            torch.inference_mode(False),
            preserved(self._original),  # Its copies share the globals that it names.
        ):
            yield

    @property
    def checks(self) -> tuple[str, ...]:
        """The names of the checks to run, in order."""
        if self.setting.graph is not None:
            own = self.setting.graph.backend
            # Once saved, the graphs of targets that share a class cannot be told apart.
            alike = [
                one.name for one in installed_backends() if one.program_type == own.program_type
            ]
            return (own.name, *(target for target in self._named if target not in alike))
        eager = [EAGER] if self.setting.has_candidate and self.options.eager else []
        return (*eager, *self._targets, *([PLACEMENT] if self.options.placement else []))

    def report(self, *results: Result) -> Report:
        """These results, with the inputs and the device that they speak of."""
        setting = self.setting
        inputs = [*setting.probes.inputs]
        before_yours = len(inputs) - setting.given
        inputs[before_yours:before_yours] = setting.edges
        return Report(
            results,
            str(setting.device),
            str(torch.__version__),
            tuple(map(str, inputs)),
            {name: axes for name, axes in setting.varied.items() if axes},
            tuple(setting.notes),
            self.options.fixed_shapes,
            self._named,
            setting.limits.unreached(setting.edges),
        )

    def report_on(self, graph: Captured) -> Report:
        """Judge one graph. Later calls reuse the inputs and the original's results."""
        with overridden(self.setting, graph=graph):
            return self.report(list(self.check(graph.target))[-1])

    def missing_guards(self, graph: Captured) -> list[SizeCondition]:
        """The conditions of `graph` that it does not check, and that no run has made needless."""
        conditions, setting = graph.backend.size_conditions(graph), self.setting
        assumed = [one for one in conditions if one.origin is Reason.ASSUMPTION]
        probes = [*setting.probes.inputs, *setting.edges]
        small = [p for p in probes if not all(one.holds(p.call.sizes) for one in assumed)]
        judge = setting.judge(graph.target)
        with self.sandbox(), overridden(setting, graph=graph):
            for trial in setting.trials(graph.target) if small else ():
                if copy := self._graph(graph.target, trial, judge):
                    trial = replace(trial, probes=small)
                    for index in (i for i, want in enumerate(trial.expected) if want):
                        judge.compare(trial, index, copy)
        wrong = [fault.probe for fault in judge.faults if not fault.error]
        return list(needed_guards(conditions, setting.limits, wrong, judge.matched))

    def report_failure(self, error: CaptureError) -> Report:
        return self.report(with_rules(_failure(error)))

    def check(self, name: str) -> Iterator[Result]:
        """Yield the verdict as soon as it is known, and then again with what explains it."""
        with self.sandbox():
            result, fault, graph = self._judge(name)
            noise = fault.trial.noise if fault else None
            if noise and noise.gains and is_lending() and not noise.is_written_out:
                # Code that reads memory itself, as numpy and a trace do, sees no gain.
                self.setting.write_out_gains()
                result, fault, graph = self._judge(name)
        yield result
        with self.sandbox():
            is_moved = self.options.placement and not self.setting.graph
            if is_moved and graph and graph.backend.is_movable:
                result = replace(result, moved=check_moved(self.setting, graph))
            if self.options.locate and fault:
                result = replace(result, clues=result.clues + explain(self.setting.subject, fault))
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
        judge = self.setting.judge(name)
        validity, given = None, self.setting.graph
        if is_foreign := bool(given and given.axes is None and given.backend.is_portable):
            assert given
            problem, note = other_structure(given, next(self.setting.trials(name)))
            if problem:
                return Result(name, Verdict.INCONCLUSIVE, problem), None, None
            judge.notes += filter(None, [note])
        try:
            if name == EAGER:
                self._replay_eager(judge)
            else:
                validity = self._replay_graphs(name, judge)
        except CaptureError as error:
            return _failure(error), None, None
        for unrun in self.setting.unrun:
            judge.not_run(unrun)
        if judge.trial and not judge.is_settled:
            sensitivity = self.setting.sensitivity(judge.trial.training)
            for reason in sensitivity.doubts(judge.replayed, judge.errors):
                judge.doubt(reason)
        graph, conditions = (validity.graph, validity.conditions(judge)) if validity else (None, ())
        result = replace(judge.result(name), conditions=conditions)
        suspect = result.verdict in (Verdict.WRONG, Verdict.INCONCLUSIVE) or result.notes
        if suspect and (drift := self.setting.unrepeatable):
            detail = f"the original is not deterministic: run twice with one seed, its {drift}"
            return replace(result, verdict=Verdict.INCONCLUSIVE, detail=detail), None, None
        if name == EAGER and (mismatch := self._state_mismatch()):
            if judge.fault:
                return replace(result, notes=(*result.notes, mismatch)), judge.fault, None
            return replace(result, verdict=Verdict.WRONG, detail=mismatch), None, None
        if graph and graph.backend.is_portable and result.verdict is not Verdict.FAILS:
            result = self._with_state(result, graph)
        if graph and is_foreign and not judge.is_settled:
            if changed := changed_weight(graph, self.setting.original):
                result = replace(result, verdict=Verdict.WRONG, detail=changed)
        return result, judge.fault, None if judge.is_settled else graph

    def _with_state(self, result: Result, graph: Captured) -> Result:
        """A graph is wrong if it has frozen state that matters, even if no replay has shown it."""
        state, model = self.setting.state, self.setting.subject
        lost = state.lost_by(graph)
        if not (needed := state.needed(lost)):
            buffers = dict(model.named_buffers())
            idle = [path for path in lost if path in buffers and path in state.moving]
            note = f"{NOT_UPDATED} {_listed(idle)}, on which no result depends"
            return replace(result, notes=(*result.notes, note)) if idle else result
        detail = f"it freezes {_listed(needed)}, which one call changes and a later one reads"
        if result.verdict is Verdict.WRONG:
            detail = f"{result.detail}; {detail}"
        place = line_that_changes(model, needed[0])
        clues = Clue.at(place, f"`{needed[0]}` is state that the graph does not update")
        return replace(result, verdict=Verdict.WRONG, detail=detail, clues=clues)

    def _state_mismatch(self) -> str | None:
        models = (self.setting.candidate, self.setting.original)
        with borrowing():
            got, want = (leaves(model.state_dict(), "state_dict") for model in models)
        comparison = compare_leaves(got, want, tolerance=0.0)
        return None if comparison.equal else str(comparison)

    def _replay_eager(self, judge: Judge) -> None:
        for trial in _usable(self.setting.trials(EAGER), judge):
            judge.replay(trial, trial.copy(self.setting.subject))
            if self.options.gradients is not False and not judge.is_settled:
                subject = trial.copy(self.setting.subject)
                _replay_gradients(trial, subject, judge, bool(self.options.gradients))
            if self.setting.edges and not trial.training and not judge.is_settled:
                judge.replay(_then(trial, self.setting.edges), trial.copy(self.setting.subject))
        for unrun in self.setting.untried:
            judge.note(f"not run: {unrun}")

    def _replay_graphs(self, target: str, judge: Judge) -> Validity | None:
        """Capture and replay for each trial. Returns the conditions of the first graph."""
        validity, last, backend = None, None, backend_of(target)
        tried = [*self.setting.probes.inputs, *self.setting.edges]
        others = set(self._targets) - {target}
        # A graph that accepts `train()` may still ignore it.
        is_switched = (
            self.options.mode == "both" and backend.follows_mode and not self.setting.graph
        )
        for trial in _usable(self.setting.trials(target), judge):
            if (graph := self._graph(target, trial, judge)) is None:
                continue
            validity = validity or Validity(graph, self.setting.limits, tried, self.accepts_limits)
            judge.excuses = validity.excuses
            # Replays change a graph's state, so each kind of replay gets its own copy.
            fresh = graph.copy()
            if trial.noise or not last or trial.training != last[0].training:
                last = trial, fresh
            judge.replay(trial, graph)
            if self.options.gradients and not judge.is_settled:
                # Beside other targets, one whose graphs have no gradients cannot have been meant.
                is_meant = graph.module is not None or bool(self.setting.graph) or not others
                _replay_gradients(trial, fresh.copy(), judge, is_meant)
            if is_switched and not judge.is_settled and (spare := fresh.copy()).module is not None:
                other = self.setting.trial(bool(trial.noise), not trial.training)
                set_mode(spare.module, other.training)
                remark = f", after a capture in {'train' if trial.training else 'eval'} mode"
                judge.replay(other, spare, remark)
        if validity and last and not judge.is_settled:
            self._replay_limits(validity, *last, judge)
        return validity

    def _replay_limits(
        self, validity: Validity, trial: Trial, graph: Captured, judge: Judge
    ) -> None:
        """Replay the inputs at each limit, and then those that the backend asks for."""
        setting, most = self.setting, graph.backend.most_shapes
        own = setting.within_samples(validity.probes, len(setting.edges))
        edges: list[Probe] = [*setting.edges, *own]
        rounds = [edges[start : start + most] for start in range(0, len(edges), most)]
        rounds.append(setting.further_probes(graph.backend))
        copy = graph
        for probes in rounds:
            if probes and not judge.is_settled:
                judge.replay(_then(trial, probes), copy := graph.copy())
        validity.note_unrun(judge, setting.untried, validity.probes[len(own) :])
        judge.notes += graph.backend.remarks(copy)

    def _graph(self, target: str, trial: Trial, judge: Judge) -> Captured | None:
        """The graph for one trial: captured anew, or the given one in that trial's state."""
        if self.setting.graph is None:
            model = trial.copy(self.setting.subject)
            return capture_graph(model, target, trial.probes[0].call, self.setting.dynamic_axes)
        graph = self.setting.graph.copy()
        if trial.noise:
            if graph.module is None or not _has_weights(graph.module, trial):
                is_needed = self.setting.sensitivity(trial.training).adds_to(judge.replayed, trial)
                if is_needed and self.setting.has_candidate and graph.axes is not None:
                    return self._captured_again(graph, trial)
                judge.note("not compared with perturbed weights: the graph has them built in")
                return None
            perturb(graph.module, trial.noise)
        if graph.module is not None and graph.backend.follows_mode:
            set_mode(graph.module, trial.training)
        return graph

    def _captured_again(self, graph: Captured, trial: Trial) -> Captured:
        """A graph made like this one, which is from the candidate, but with the trial's weights."""
        key = graph.target, repr(graph.axes), id(trial)
        if key not in self._again:
            model, call = trial.copy(self.setting.subject), trial.probes[0].call
            again = capture_graph(
                model, graph.target, call, graph.axes, best=graph.is_best, settings=graph.settings
            )
            self._again[key] = trial, again
        again = self._again[key][1]
        if graph.guarded and not again.guarded:
            program = graph.backend.guarded(again, graph.guarded)
            again = replace(again, program=program, guarded=graph.guarded)
            self._again[key] = trial, again
        return replace(again.copy(), assumed=graph.assumed)


def _listed(paths: Sequence[str]) -> str:
    more = f" and {len(paths) - _MOST_NAMED} more" if len(paths) > _MOST_NAMED else ""
    return ", ".join(f"`{path}`" for path in paths[:_MOST_NAMED]) + more


def _then(trial: Trial, probes: Sequence[Probe]) -> Trial:
    """The same state, on the example and then on these inputs."""
    return replace(trial, probes=[trial.probes[0], *probes])


def _usable(trials: Iterable[Trial], judge: Judge) -> Iterator[Trial]:
    """The trials in which the original accepts the example, until the verdict is settled."""
    for trial in trials:
        if judge.is_settled:
            return
        if trial.expected[0] is None:
            where = trial.describe(trial.probes[0])
            judge.note(f"not compared {where}: the original raises {trial.errors[0]}")
        else:
            yield trial


def _replay_gradients(trial: Trial, subject: Subject, judge: Judge, is_asked_for: bool) -> None:
    """Gradients that the user has asked for, and that cannot be compared, leave a doubt."""
    if isinstance(subject, Captured) and subject.module is None:
        lack = f"gradients were not compared: {subject.target.upper()} has none"
    elif (want := trial.backward.expected[0]) is None:
        reason = trial.backward.errors[0]
        lack = f"gradients were not compared: the original's backward pass raises {reason}"
    else:
        judge.replay(trial.backward, subject)
        if any(gradient.any() for gradient in want.gradients.values()):
            return
        lack = "no gradient could be compared: the original's are all zero or absent"
    judge.note(lack)
    if is_asked_for:
        judge.doubt(lack)


def _failure(error: CaptureError) -> Result:
    clues = Clue.at(error.location, "capture stops here")
    notes = tuple(getattr(error.__cause__, "__notes__", ()))
    return Result(error.target, Verdict.FAILS, error.reason, clues=clues, notes=notes)


def _has_weights(module: nn.Module, trial: Trial) -> bool:
    """Whether the graph holds the weights as the original does, rather than fused or folded."""
    held = dict(module.named_parameters(remove_duplicate=False))
    known = dict(trial.original.named_parameters(remove_duplicate=False))
    same = all(n in known and torch.equal(w, known[n].to(w)) for n, w in held.items())
    return same and any(name in held for name in trial.noise.names)

"""`prepare`: observe a model, fix it in memory, and keep the fixes that hold."""

import functools
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar, cast

from torch import nn

from traceready.engine import Selection, rules_named
from traceready.errors import TracereadyError
from traceready.graph import Call, copy_model, unavailable
from traceready.graph.locations import summarise
from traceready.live.checking import SECONDS, Checker
from traceready.live.drafting import Draft, Drafter, Group
from traceready.live.example import SMALL
from traceready.live.observing import observe
from traceready.live.report import Changes, Note
from traceready.live.shadows import origin_of, uninstall
from traceready.targets import EXPORT, ONNX, parse_targets

M = TypeVar("M", bound=nn.Module)
Check = Callable[[nn.Module], str | None]

_NO_WORSE = "{} is no worse for the fixes"


def prepare(
    model: M,
    args: tuple[Any, ...],
    kwargs: Mapping[str, Any] | None = None,
    *,
    targets: str | Iterable[str] = "all",
    ignore: str | Iterable[str] = (),
    check: str | Iterable[str] | None = None,
) -> M:
    """Return a copy of `model`, on the same weights, that torch's stock tracers accept.

    `args` and `kwargs` are an example call, and `ignore` names rules to leave out. `check` names
    the targets to capture now, so that a fix that breaks one is dropped. By default these are all
    but ONNX for a small model, and none for a large one. `changes` gives the report.
    """
    call = Call.of(model, args, kwargs)
    selection = Selection(parse_targets(targets), ignore=rules_named(ignore), unsafe_fixes=True)
    checked = None if check is None else parse_targets(check) if check else ()
    for target in checked or ():
        if reason := unavailable(target):
            raise TracereadyError(f"cannot check {target}: {reason}")
    original = _unprepared(model)
    run = observe(original, call)
    checker = Checker(original, run, is_patient=check is not None)
    search = _Search(Drafter(original, run, selection), checker)
    if checked is None:
        usual = [t for t in selection.targets if t != ONNX and not unavailable(t)]
        checked = tuple(usual) if run.example.is_small else ()
    return cast(M, search.result(checked, thorough=bool(checked)))


def changes(model: nn.Module) -> Changes:
    """What `prepare` changed in this model, what it dropped, and what it left and why."""
    origin = origin_of(model)
    if origin is None or origin.entry is None:
        raise TracereadyError(f"this {type(model).__name__} is not a model that prepare returned")
    report: Changes = origin.entry.context.changes
    return report


def _unprepared(model: nn.Module) -> nn.Module:
    if any(map(nn.parameter.is_lazy, model.parameters())):
        raise TracereadyError("the model has lazy parameters: call it once before preparing it")
    if any(weight.is_meta for weight in model.parameters()):
        raise TracereadyError("the model is on the meta device, where it cannot be run")
    if any(map(origin_of, model.modules())):
        model = copy_model(model, share_weights=True)
        uninstall(model)
    return model


class _Search:
    """Finds the largest set of fixes that passes every check."""

    def __init__(self, drafter: Drafter, checker: Checker) -> None:
        self.drafter, self.checker = drafter, checker
        self.dropped: dict[Group, list[Note]] = {}
        self.useless: list[Check] = []
        """The checks that the model fails without any fix."""
        self._drafts: dict[frozenset[Group], Draft | str] = {}

    def _draft(self, also_dropped: Iterable[Group] = ()) -> Draft | str:
        dropped = frozenset({*self.dropped, *also_dropped})
        if dropped not in self._drafts:
            try:
                self._drafts[dropped] = self.drafter.draft(dropped)
            except Exception as error:
                self._drafts[dropped] = f"it cannot be applied in memory: {summarise(error)}"
        return self._drafts[dropped]

    def _problem(self, check: Check, also_dropped: Iterable[Group] = ()) -> str | None:
        draft = self._draft(also_dropped)
        return draft if isinstance(draft, str) else check(draft.model)

    def _unfixed(self) -> nn.Module:
        dropped = set(self.dropped)
        while more := self.drafter.fixes(dropped).keys():
            dropped |= more
        draft = self._draft(dropped)
        return self.drafter.model if isinstance(draft, str) else draft.model

    def _pass(self, check: Check, is_needed: bool) -> bool:
        """Drop fixes until `check` passes, each found by bisection. Returns whether any was."""
        count = len(self.dropped)
        while check not in self.useless and (problem := self._problem(check)):
            fixes = self.drafter.fixes(self.dropped)
            if not fixes and is_needed:
                raise TracereadyError(f"cannot prepare a copy of this model: {problem}")
            if not fixes:  # So no fix is to blame: the model reads stale memory there, say.
                self.dropped = dict(list(self.dropped.items())[:count])
                self.useless.append(check)
                return False
            groups = list(fixes)
            good, bad = 0, len(groups)
            while bad - good > 1:
                middle = (good + bad) // 2
                if found := self._problem(check, groups[middle:]):
                    bad, problem = middle, found
                else:
                    good = middle
            group = groups[good]
            lines = [fix.finding.line for fix in fixes[group]]
            self.dropped[group] = [Note(group.path, line, group.rule, problem) for line in lines]
        return len(self.dropped) > count

    def result(self, targets: tuple[str, ...], thorough: bool) -> nn.Module:
        checker, notes = self.checker, []
        checks: dict[str, Check] = {"eager, on the example": functools.cache(checker.on_example)}
        if self._problem(checks["eager, on the example"]):
            checks["eager, on the example"] = checker.on_example
            if not checker.is_deterministic():
                checks, self.drafter.confirms = {}, False
                self._drafts.clear()
                notes.append(
                    "The model is not deterministic: two runs with one seed differ. "
                    "So nothing could be compared, and only safe fixes were applied."
                )
        if checks and not self.drafter.fixes(()) and EXPORT in targets:
            checks[_NO_WORSE.format(EXPORT)] = self._on_target(EXPORT)  # It may free some sizes.
        elif checks and self.drafter.fixes(()):
            if thorough:
                checks |= self._further_checks(targets)
            elif not checker.example.is_small:
                notes.append(
                    f"With over {SMALL:,} parameters and input elements, other inputs, training "
                    "and the targets were not compared. `check=` or `traceready.verify` does that."
                )
        every = [*checks.values()] or [lambda model: None]
        # Dropping a fix gives another model, on which the earlier checks have not run.
        while any(self._pass(check, not index) and index for index, check in enumerate(every)):
            pass
        for name in [name for name, check in checks.items() if check in self.useless]:
            del checks[name]
            notes.append(f"Not compared, as the model does not repeat its own result: {name}.")
        for target in sorted(checker.given_up):
            checks.pop(_NO_WORSE.format(target), None)
            notes.append(
                f"{target} was not compared: the captures took over {SECONDS} s. "
                "`check=` or `traceready.verify` waits for it."
            )
        draft = self._draft()
        assert isinstance(draft, Draft)
        report = draft.changes
        report.dropped = [note for group in self.dropped.values() for note in group]
        report.checked, report.notes, report.script_fallback = list(checks), notes, None
        return draft.model

    def _further_checks(self, targets: tuple[str, ...]) -> dict[str, Check]:
        checker = self.checker
        count = len(checker.probes.inputs) - 1
        checks: dict[str, Check] = {f"eager, on {count} derived inputs": checker.on_other_inputs}
        if checker.training_result is not None:
            checks["outputs and gradients in training mode"] = checker.in_training
        return checks | {_NO_WORSE.format(target): self._on_target(target) for target in targets}

    def _on_target(self, target: str) -> Check:
        return functools.partial(self.checker.on_target, target=target, unfixed=self._unfixed)

"""Find the largest set of fixes that passes every check."""

import functools
from collections.abc import Callable, Iterable
from contextlib import suppress

from torch import nn

from traceready.errors import TracereadyError
from traceready.graph.locations import summarise
from traceready.live.checking import Checker
from traceready.live.deadline import SECONDS, TooSlow
from traceready.live.drafting import Draft, Drafter, Group
from traceready.live.example import SMALL
from traceready.live.report import Note
from traceready.live.shadows import origin_of
from traceready.targets import EXPORT

Check = Callable[[nn.Module], str | None]

_ON_EXAMPLE = "eager, on the example"


class Search:
    def __init__(self, drafter: Drafter, checker: Checker) -> None:
        self.drafter, self.checker = drafter, checker
        self.dropped: dict[Group, list[Note]] = {}
        self.skipped: dict[str, str] = {}
        """The checks that gave no answer, by name, each with the reason."""
        self.notes: list[str] = []
        self._drafts: dict[frozenset[Group], Draft | str] = {}

    def result(self, targets: tuple[str, ...]) -> nn.Module:
        """The prepared model. Without `targets` to capture, only the example is compared."""
        checks = self._checks(targets)
        every = [*checks.items()] or [("", lambda model: None)]  # The fixes must still apply.
        # Dropping a fix gives another model, on which the earlier checks have not run.
        while any(self._pass(*named, not index) and index for index, named in enumerate(every)):
            pass
        draft = self._draft()
        assert isinstance(draft, Draft)
        if checks and EXPORT in targets and (origin := origin_of(draft.model)):
            with suppress(TooSlow):
                origin.entry.frees_ones = self.checker.should_free_ones(draft.model)
        report = draft.changes
        report.dropped = [note for group in self.dropped.values() for note in group]
        report.checked = [name for name in checks if name not in self.skipped]
        report.notes = self.notes + [f"Not checked: {n}. {why}" for n, why in self.skipped.items()]
        report.script_fallback = None
        return draft.model

    def _checks(self, targets: tuple[str, ...]) -> dict[str, Check]:
        checker = self.checker
        checks: dict[str, Check] = {_ON_EXAMPLE: functools.cache(checker.on_example)}
        if self._problem(checks[_ON_EXAMPLE]):
            checks[_ON_EXAMPLE] = checker.on_example
            if not checker.is_deterministic():
                self.drafter.confirms = False
                self._drafts.clear()
                self.notes.append(
                    "The model is not deterministic: two runs with one seed differ. "
                    "So nothing could be compared, and only safe fixes were applied."
                )
                return {}
        if not self.drafter.fixes(()):
            return checks
        if not targets:
            if not checker.example.is_small:
                self.notes.append(
                    f"With over {SMALL:,} parameters and input elements, other inputs, training "
                    "and the targets were not compared. `check=` or `traceready.verify` does that."
                )
            return checks
        count = len(checker.probes.inputs) - 1
        checks[f"eager, on {count} derived inputs"] = checker.on_other_inputs
        if checker.training_result is not None:
            checks["outputs and gradients in training mode"] = checker.in_training
        for target in targets:
            check = functools.partial(checker.on_target, target=target, unfixed=self._unfixed)
            checks[f"{target} is no worse for the fixes"] = check
        return checks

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

    def _pass(self, name: str, check: Check, is_needed: bool) -> bool:
        """Drop fixes until `check` passes. Returns whether any was dropped."""
        if name in self.skipped:
            return False
        earlier = dict(self.dropped)
        try:
            problem = self._problem(check)
        except TooSlow:
            self.skipped[name] = f"The captures took over {SECONDS} s; `check=` waits for them."
            return False
        with self.checker.patiently():  # A fix that is known to do harm must be found.
            while problem and self.drafter.fixes(self.dropped):
                self._drop_one(check, problem)
                problem = self._problem(check)
        if problem and is_needed:
            raise TracereadyError(f"cannot prepare a copy of this model: {problem}")
        if problem:  # So no fix is to blame: the model reads stale memory there, say.
            self.dropped = earlier
            self.skipped[name] = "The model does not repeat its own result there."
        return len(self.dropped) > len(earlier)

    def _drop_one(self, check: Check, problem: str) -> None:
        """Find a fix that causes the problem, by bisection."""
        fixes = self.drafter.fixes(self.dropped)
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

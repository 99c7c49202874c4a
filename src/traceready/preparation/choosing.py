"""Find the largest set of fixes that passes every check."""

import functools
from collections.abc import Callable, Iterable

from torch import nn

from traceready.errors import TracereadyError
from traceready.helpers import GRAPH_FORMS
from traceready.log import swallowed
from traceready.preparation.candidates import Builder, Candidate, Group
from traceready.preparation.comparing import Comparer
from traceready.preparation.deadline import SECONDS, TooSlow
from traceready.preparation.report import Note
from traceready.runtime import overridden, summarise
from traceready.runtime.lending import LARGE
from traceready.runtime.progress import announce

Check = Callable[[nn.Module], str | None]

_ON_EXAMPLE = "eager, on the example"
_TOO_SLOW = f"The checks took over {SECONDS} s; `check=` waits for them."
_MODULES_OF_A_BLOCK = 25


class Chooser:
    """Starts with every fix, and drops those that fail a check."""

    def __init__(self, builder: Builder, comparer: Comparer) -> None:
        self.builder, self.comparer = builder, comparer
        self.dropped: dict[Group, list[Note]] = {}
        self.skipped: dict[str, str] = {}
        """The checks that gave no answer, by name, each with the reason."""
        self.notes: list[str] = []
        self._candidates: dict[frozenset[Group], Candidate | str] = {}

    def choose(self, targets: tuple[str, ...]) -> Candidate:
        """The prepared model. Without `targets` to capture, only the example is compared."""
        checks = self._checks(targets)
        every = [*checks.items()] or [("", lambda model: None)]  # The fixes must still apply.
        # Dropping a fix gives another model, on which the earlier checks have not run.
        while any(self._pass(*named, not index) and index for index, named in enumerate(every)):
            pass
        candidate = self._candidate()
        assert isinstance(candidate, Candidate)
        self.builder.add_assumptions(candidate)
        report = candidate.changes
        report.dropped = [note for group in self.dropped.values() for note in group]
        report.checked = [name for name in checks if name not in self.skipped]
        report.notes = self.notes + [f"Not checked: {n}. {why}" for n, why in self.skipped.items()]
        report.script_fallback = None  # It speaks of the user's captures, not of the checks.
        return candidate

    def _checks(self, targets: tuple[str, ...]) -> dict[str, Check]:
        comparer = self.comparer
        checks: dict[str, Check] = {_ON_EXAMPLE: functools.cache(comparer.on_example)}
        if self._problem(checks[_ON_EXAMPLE]):
            checks[_ON_EXAMPLE] = comparer.on_example
            if not comparer.is_deterministic():
                self.builder.confirms = False
                self._candidates.clear()
                self.notes.append(
                    "The model is not deterministic: two runs with one seed differ. "
                    "So nothing could be compared, and only safe fixes were applied."
                )
                return {}
        if not self.builder.fixes(()):
            return checks
        if self._has_graph_forms():
            checks["the graph forms, run in eager"] = comparer.in_graph_forms
        if not targets:
            if comparer.arms:
                checks["eager, on inputs that take other arms"] = comparer.on_other_arms
            if not comparer.example.is_small:
                self.notes.append(
                    f"With over {LARGE:,} parameters and input elements, other inputs, training "
                    "and the targets were not compared. `check=` or `traceready.verify` does that."
                )
            return checks
        try:
            with comparer.deadline:
                count = len(comparer.probes.inputs) - 1
                checks[f"eager, on {count} derived inputs"] = comparer.on_other_inputs
                if comparer.training.expected[0] is not None:
                    checks["outputs and gradients in training mode"] = comparer.in_training
        except TooSlow:
            self.skipped |= dict.fromkeys(["other inputs and training", *targets], _TOO_SLOW)
            return {_ON_EXAMPLE: checks[_ON_EXAMPLE]}
        if not comparer.deadline.is_waived and not self._is_worth_capturing():
            self.notes.append(
                "All fixes are safe ones, so no target was captured. `check=` does that."
            )
            return checks
        for target in targets:
            check = functools.partial(comparer.on_target, target=target, unfixed=self._unfixed)
            checks[f"{target} is no worse for the fixes"] = check
        return checks

    def _has_graph_forms(self) -> bool:
        candidate = self._candidate()
        files = [] if isinstance(candidate, str) else candidate.changes.files
        return any(
            f.code.count(gate) > f.original.count(gate) for f in files for gate in GRAPH_FORMS
        )

    def _is_worth_capturing(self) -> bool:
        """Whether captures are quick, or a fix has an assumption that only they can test."""
        fixes = (fix for group in self.builder.fixes(()).values() for fix in group)
        is_block = len(list(self.builder.model.modules())) <= _MODULES_OF_A_BLOCK
        return is_block or any(fix.finding.fix != "safe" for fix in fixes)

    def _candidate(self, also_dropped: Iterable[Group] = ()) -> Candidate | str:
        dropped = frozenset({*self.dropped, *also_dropped})
        if dropped not in self._candidates:
            try:
                self._candidates[dropped] = self.builder.candidate(dropped)
            except Exception as error:
                swallowed("applying fixes in memory", error)
                self._candidates[dropped] = f"it cannot be applied in memory: {summarise(error)}"
        return self._candidates[dropped]

    def _problem(self, check: Check, also_dropped: Iterable[Group] = ()) -> str | None:
        candidate = self._candidate(also_dropped)
        return candidate if isinstance(candidate, str) else check(candidate.model)

    def _unfixed(self) -> nn.Module:
        """The model as prepared without any fix."""
        dropped = set(self.dropped)
        while more := self.builder.fixes(dropped).keys():
            dropped |= more
        candidate = self._candidate(dropped)
        return self.builder.model if isinstance(candidate, str) else candidate.model

    def _pass(self, name: str, check: Check, is_needed: bool) -> bool:
        """Drop fixes until `check` passes. Returns whether any was dropped."""
        if name in self.skipped:
            return False
        earlier = dict(self.dropped)
        announce(f"checking: {name}")
        try:
            problem = self._problem(check)
        except TooSlow:
            self.skipped[name] = _TOO_SLOW
            return False
        with overridden(self.comparer.deadline, is_waived=True):  # The harmful fix must be found.
            while problem and self.builder.fixes(self.dropped):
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
        fixes = self.builder.fixes(self.dropped)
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

"""One pass of the rules over one analysed file."""

import ast
from collections import defaultdict
from collections.abc import Container, Iterator
from contextlib import contextmanager
from dataclasses import replace

from traceready.analysis import syntax
from traceready.analysis.facts import Analysis, Facts
from traceready.analysis.scopes import Function
from traceready.causes import NO_CAUSE, Cause
from traceready.editing.edits import Fix, Insert
from traceready.engine.proposals import Proposal, weighed
from traceready.engine.selection import Selection
from traceready.engine.suppression import Suppressions
from traceready.findings import Finding
from traceready.rules import Hit, Rule, Where
from traceready.source import SourceError
from traceready.targets import TARGETS, minding, parse_targets


class RuleFailure(SourceError):
    """A rule has crashed on a file, or its fixes come to no end."""

    def __init__(self, rule: str, what: str, line: int, is_in_fix: bool) -> None:
        left_out = "its fixes were" if is_in_fix else "it was"
        super().__init__(f"the rule {rule} {what}, so {left_out} left out of this file", line)
        self.rule, self.is_in_fix = rule, is_in_fix


@contextmanager
def blaming(rule: str, line: int, *, is_in_fix: bool = False) -> Iterator[None]:
    """Turn a crash into an error that names the rule."""
    try:
        yield
    except RecursionError:
        raise SourceError("is nested too deeply to analyse", line) from None
    except MemoryError:
        raise
    except Exception as error:
        what = f"crashed ({type(error).__name__}: {error})"
        raise RuleFailure(rule, what, line, is_in_fix) from error


class Checker:
    """Runs the selected rules, except in the functions whose keys are in `skip`."""

    def __init__(self, selection: Selection, label: str, skip: Container[str] = ()) -> None:
        self.selection = selection
        self.label = label
        self.skip = skip
        self._rules = selection.rules()
        self._listed = parse_targets(["all", *selection.targets])
        """The targets that a finding may name."""
        self._tables: dict[Where, dict[type, dict[str, list[Rule]]]] = {}
        self._without_fixes: set[str] = set()

    def leave_out(self, failure: RuleFailure) -> None:
        """Go on without what has failed: a rule, or only its fixes."""
        if failure.is_in_fix:
            self._without_fixes.add(failure.rule)
        else:
            self._rules = [rule for rule in self._rules if rule.name != failure.rule]
            self._tables.clear()

    def run(self, analysis: Analysis) -> list[Proposal]:
        """What the rules find, in the order of the source and with outer nodes first."""
        suppressions, found = Suppressions(analysis.module), list[Proposal]()
        for function in analysis.module.functions:
            if function.key not in self.skip and (where := _place(function, analysis)):
                facts = Facts(analysis, function)
                for rule, hit in self._hits(facts, where):
                    if not suppressions.covers(rule.name, _lines(hit.node, function)):
                        found += self._proposals(rule, hit, facts)
        found = sorted(weighed(found, self.selection), key=lambda one: _order(one.finding))
        if baseline := self.selection.baseline:
            for at in baseline.among([one.finding for one in found], analysis.module):
                found[at] = found[at]._replace(fix=None)
        return found

    def _table(self, where: Where) -> dict[type, dict[str, list[Rule]]]:
        """The rules by node type and by name. Those under "" check nodes of any name."""
        if where not in self._tables:
            table = self._tables[where] = defaultdict(dict)
            for rule in self._rules:
                for kind in rule.on if rule.where & where else ():
                    for name in (kind is not ast.FunctionDef and rule.names) or [""]:
                        table[kind].setdefault(name, []).append(rule)
        return self._tables[where]

    def _hits(self, facts: Facts, where: Where) -> Iterator[tuple[Rule, Hit]]:
        function = facts.function
        for kind, by_name in self._table(where).items():
            general, is_named = by_name.get("", []), kind in (ast.Call, ast.Attribute)
            for node in [function.node] if kind is ast.FunctionDef else function.index.of(kind):
                name = is_named and facts.called_name(node)
                for rule in general + by_name[name] if name and name in by_name else general:
                    try:
                        hit = rule.check(node, facts)
                    except Exception:
                        with blaming(rule.name, node.lineno):
                            raise
                    if hit:
                        yield rule, hit

    def _proposals(self, rule: Rule, hit: Hit, facts: Facts) -> Iterator[Proposal]:
        node, source = hit.node, facts.function.module.source
        if any(isinstance(outer, ast.JoinedStr) for outer in facts.function.ancestors(node)):
            return  # It only makes text, and an edit would show in `f"{x=}"`.
        seeing, causes = facts.targets_at(node), rule.causes if hit.causes is None else hit.causes
        suffering = minding(causes, (name for name in self._listed if name in seeing))
        is_on = self.selection.wants(rule, NO_CAUSE)
        chosen = [name for name in suffering if is_on or name in self.selection.targets]
        if causes and not chosen:
            return
        line, column = syntax.position(node)
        end_line, end_column = syntax.end_position(node)
        offered = hit.fix
        while offered and causes and not _helped_by(offered, causes, chosen):
            offered = offered.otherwise
        helped = _helped_by(offered, causes, chosen) if offered else ()
        is_offered = offered and rule.name not in self._without_fixes
        change = _with_borrowers(offered, facts) if offered and is_offered else None
        assumption = change and change.assumption
        finding = Finding(
            self.label,
            line,
            source.column(line, column) + 1,
            end_line,
            source.column(end_line, end_column) + 1,
            rule.name,
            hit.message,
            suffering,
            tuple(name for name in suffering if causes & TARGETS[name].silent),
            fix=None if change is None else "unsafe" if assumption else "safe",
            assumption=assumption or None,
            remedy=None if change else rule.remedy,
        )
        yield Proposal(finding, facts.function, change, causes, helped, _block(node, facts))


def _helped_by(change: Fix, causes: Cause, chosen: list[str]) -> tuple[str, ...]:
    reached = (name for name in chosen if change.targets is None or name in change.targets)
    return minding(change.cures or causes, reached)


def _block(node: ast.AST, facts: Facts) -> range:
    function = facts.function
    statement = function.statement(node)
    block = function.node.body if statement is function.node else function.block(statement)
    return range(block[0].lineno, (block[-1].end_lineno or 0) + 1)


def _with_borrowers(change: Fix, facts: Facts) -> Fix:
    """Make a fix unsafe if it adds to a class whose method another class borrows."""
    function = facts.function
    places = (edit.beside for edit in change.edits if isinstance(edit, Insert))
    adds = any(
        place is function.node or not syntax.contains(function.node, place) for place in places
    )
    if change.assumption or not adds or not facts.classes.borrower(function):
        return change
    return replace(change, assumption=f"`{function.key}` runs only on instances of its own class")


def _place(function: Function, analysis: Analysis) -> Where | None:
    if function.is_helper:
        return Where.HELPER
    try:
        if function.name == "__init__":
            is_module = function.cls and analysis.classes.may_be_module(function.cls)
            return Where.CONSTRUCTOR if is_module else None
        if analysis.runs_in_forward(function):
            return Where.FORWARD
        return Where.UNCALLED if analysis.reach.is_uncalled(function) else None
    except RecursionError:
        raise SourceError("is nested too deeply to analyse", function.node.lineno) from None


def _lines(node: ast.expr | ast.stmt | ast.arg, function: Function) -> range:
    """The lines on which a comment suppresses this node: its statement, or that one's header."""
    statement = function.statement(node)
    body = getattr(statement, "body", None)
    last = max(body[0].lineno - 1, statement.lineno) if body else statement.end_lineno
    return range(statement.lineno, (last or 0) + 1)


def _order(finding: Finding) -> tuple[int, int, int, int, str]:
    return finding.line, finding.column, -finding.end_line, -finding.end_column, finding.rule

"""Translates statements. Where an arm of `cond` jumps, the code after it moves into the arms."""

import ast
from collections.abc import Callable, Collection, Sequence
from functools import cached_property
from typing import NamedTuple

from traceready.analysis import liveness
from traceready.analysis.liveness import Liveness, jumps_out
from traceready.analysis.values import NONE
from traceready.helpers import IN_GRAPH, helper_name
from traceready.rules import NUMBERS, Facts, Kind, syntax
from traceready.rules.shared.branches import usual_outcome
from traceready.rules.shared.graph_forms import tests
from traceready.rules.shared.graph_forms.effects import Effects
from traceready.rules.shared.graph_forms.writing import (
    Lines,
    NoGraphForm,
    as_operand,
    assigned,
    definition,
    helper,
    indented,
    parsed,
    respelled,
    several,
)

Block = Sequence[ast.stmt]

_FLAG = helper("_truth", "{}") + ".float()"  # torch has no gradients for a `cond` that gives bools.
OVER, NOT_OVER = _FLAG.format(True), _FLAG.format(False)
"""What a turn of a loop gives, to say whether it was the last."""

_PYTHON_VALUES = (*NUMBERS, Kind.BOOL, Kind.STR, Kind.NONE)
_FOR_FX = ("_assignable", "_traced_with", "_keep")


class Exits(NamedTuple):
    """What to write for each way of leaving a block. None leaves a jump as it is."""

    end: Lines
    on_continue: Lines | None = None
    on_break: Lines | None = None
    on_return: Lines | None = None


LoopForm = Callable[["Translator", ast.For | ast.While, Block, Exits], Lines | None]
"""Given a loop and the rest of its block, translates both. None if the loop is not its kind."""


class Translator:
    """Writes one graph form. `chosen` is the branch or loop for whose sake it is written."""

    def __init__(self, facts: Facts, chosen: ast.AST, loop_forms: Sequence[LoopForm]) -> None:
        self.facts, self.chosen, self.loop_forms = facts, chosen, loop_forms
        self.effects = Effects(facts)
        self.respellings: list[Callable[[ast.AST], str | None]] = [self._choice, self._bare]
        """Each may give new text for an expression."""
        self.restatements: list[Callable[[ast.stmt], Lines | None]] = []
        """Each may give new lines for a statement."""
        self.counters: set[str] = set()
        """The variables that may be numbers in eager and tensors inside an operator."""
        self.plain: set[str] = set()
        """The variables that hold a tensor in eager, and a plain number in the graph form."""
        self.translated: set[ast.AST] = set()
        self._names = set(syntax.names_in(facts.function.node))

    @cached_property
    def live_after(self) -> dict[ast.stmt, frozenset[str]]:
        return Liveness(self.facts.function.node.body).after

    def name(self, wanted: str) -> str:
        """A name that the function does not use."""
        self._names.add(name := syntax.unused_name(wanted, self._names.__contains__))
        return name

    def text(self, node: ast.AST) -> str:
        def respell(part: ast.AST) -> str | None:
            return next(filter(None, (one(part) for one in reversed(self.respellings))), None)

        return respelled(node, respell)

    def is_captured(self, node: ast.AST) -> bool:
        return not self.facts.targets_at(node).isdisjoint(self.facts.targets_passing(IN_GRAPH))

    def is_open(self, test: ast.expr) -> bool:
        """Whether only the running graph can decide a test."""
        if isinstance(test, ast.BoolOp) and not hasattr(test, "lineno"):
            return any(map(self.is_open, test.values))
        names = liveness.reads(test) - {self.facts.function.self_name}
        if syntax.is_none_test(test) or (names and names <= self.plain):
            return False
        is_chosen = test in ast.walk(getattr(self.chosen, "test", ast.Pass()))
        if is_chosen and self.facts.value(test).traced:
            return True
        return bool(self.counters & names) or tests.is_on_contents(test, self.facts)

    def test(self, test: ast.expr) -> str:
        return ast.unparse(ast.parse(tests.spelled(test, self.is_open, self.text, self.facts)))

    def needs_cond(self, node: ast.AST) -> bool:
        if not isinstance(node, ast.If | ast.IfExp) or not self.is_open(node.test):
            return False
        is_check = isinstance(node, ast.If) and usual_outcome(node, self.facts) is not None
        return not is_check and self.is_captured(node)

    def jumps_from_cond(self, *block: ast.stmt) -> list[ast.stmt]:
        """The jumps out of a block that the running graph decides on."""
        branches = (s for s in syntax.statements(block) if self.needs_cond(s))
        decided = {jump for branch in branches for jump in jumps_out(branch)}
        return [jump for jump in jumps_out(*block) if jump in decided]

    def block(self, block: Block, exits: Exits) -> Lines:
        lines: Lines = []
        for at, statement in enumerate(block):
            rest = block[at + 1 :]
            if isinstance(statement, syntax.Jump):
                jump = getattr(exits, f"on_{type(statement).__name__.lower()}")
                return lines + (jump or [self.text(statement)])
            if isinstance(statement, ast.For | ast.While) and self.is_captured(statement):
                forms = (form(self, statement, rest, exits) for form in self.loop_forms)
                if (found := next((one for one in forms if one is not None), None)) is not None:
                    self.translated.add(statement)
                    return lines + found
            if isinstance(statement, ast.If) and self._must_move_rest(statement, exits):
                return lines + self._jumping_branch(statement, rest, exits)
            lines += self._statement(statement, exits._replace(end=[]))
            if isinstance(statement, ast.Raise):
                return lines
        return lines + exits.end

    def _must_move_rest(self, branch: ast.If, exits: Exits) -> bool:
        loops = (s for s in syntax.statements([branch]) if isinstance(s, ast.For | ast.While))
        jumps = self.jumps_from_cond(branch) or [j for loop in loops for j in jumps_out(loop)]
        return bool(jumps and exits.end)

    def _statement(self, statement: ast.stmt, exits: Exits) -> Lines:
        """For one that leaves the code after it where it is."""
        for restate in reversed(self.restatements):
            if (lines := restate(statement)) is not None:
                return lines
        if self.jumps_from_cond(statement):
            raise NoGraphForm
        match statement:
            case ast.If() if self.needs_cond(statement):
                return self._branch(statement)
            case ast.If(test, body, orelse):
                return self._plain_branch(test, self.block(body, exits), self.block(orelse, exits))
            case ast.For(orelse=[]) | ast.While(orelse=[]) | ast.With():
                if not isinstance(statement, ast.With):
                    exits = exits._replace(on_continue=None, on_break=None)
                return [self.header(statement), *indented(self.block(statement.body, exits))]
        if any(syntax.blocks(statement)) and any(jumps_out(statement)):
            raise NoGraphForm
        return self.text(statement).split("\n")

    def header(self, statement: ast.For | ast.While | ast.With) -> str:
        """The first line of a compound statement."""
        bare = type(statement)(**{**vars(statement), "body": [ast.Pass()]})
        return self.text(bare).split("\n")[0]

    def _plain_branch(self, test: ast.expr, body: Lines, orelse: Lines) -> Lines:
        otherwise = ["else:", *indented(orelse)] if orelse else []
        return [f"if {self.text(test)}:", *indented(body), *otherwise]

    def _bare(self, node: ast.AST) -> str | None:
        """The helpers for FX return their tensor under any other capture."""
        if isinstance(node, ast.Call) and helper_name(ast.unparse(node.func)) in _FOR_FX:
            return as_operand(self.text(node.args[0]))
        return None

    def _choice(self, node: ast.AST) -> str | None:
        if not isinstance(node, ast.IfExp) or not self.needs_cond(node):
            return None
        statement = self.facts.function.statement(node)
        if self.effects.changed_in_place([ast.copy_location(ast.Expr(node), node)]):
            raise NoGraphForm
        self.effects.check_results(statement)
        self.check_tensors([ast.Return(node.body), ast.Return(node.orelse)])
        self.translated.add(node)
        arms = (f"lambda: {self.text(arm)}" for arm in (node.body, node.orelse))
        return helper("_cond", self.test(node.test), *arms)

    def _branch(self, branch: ast.If) -> Lines:
        changed = self.changed_by(branch.body) | self.changed_by(branch.orelse)
        results = sorted(changed & self.live_after[branch])
        lines, call = self._cond(branch, [], Exits([f"return {several(results)}"]))
        if not results and not self.effects.may_store:
            raise NoGraphForm
        return [*lines, assigned(results, call)]

    def _jumping_branch(self, branch: ast.If, rest: Block, exits: Exits) -> Lines:
        lines: Lines = []
        if rest and not any(_always_jumps(arm) for arm in (branch.body, branch.orelse)):
            lines, call = self.continuation(rest, exits)
            rest, exits = [], exits._replace(end=[call])
        if not self.needs_cond(branch):
            arms = (self.block([*arm, *rest], exits) for arm in (branch.body, branch.orelse))
            return lines + self._plain_branch(branch.test, *arms)
        is_last = not rest and not branch.orelse and isinstance(branch.body[0], ast.Break)
        if (
            is_last
            and NOT_OVER in exits.end[0]
            and exits.on_break == [line.replace(NOT_OVER, OVER) for line in exits.end]
        ):
            self.translated.add(branch)
            return [exits.end[0].replace(NOT_OVER, _FLAG.format(self.test(branch.test)))]
        definitions, call = self._cond(branch, rest, exits)
        return [*lines, *definitions, f"return {call}"]

    def continuation(self, rest: Block, exits: Exits) -> tuple[Lines, str]:
        """A function for code that several paths lead to, and a statement that goes there."""
        body = self.inside_operator(rest, exits)
        given = sorted(Liveness(parsed(body)).at_start & liveness.assigned(self._body))
        name = self.name("go_on")
        return definition(name, given, body), f"return {name}({', '.join(given)})"

    @property
    def _body(self) -> Block:
        return self.facts.function.node.body

    def _cond(self, branch: ast.If, rest: Block, exits: Exits) -> tuple[Lines, str]:
        self.effects.check_results(branch)
        self.check_tensors([*branch.body, *branch.orelse], self.live_after[branch])
        self.translated.add(branch)
        names = self.name("then"), self.name("otherwise")
        arms = [
            arm if _always_jumps(arm) else [*arm, *rest] for arm in (branch.body, branch.orelse)
        ]
        bodies = [self.inside_operator(arm, exits) for arm in arms]
        given = sorted({name for body in bodies for name in rebound_inputs(body)})
        lines = [*definition(names[0], given, bodies[0]), *definition(names[1], given, bodies[1])]
        return lines, helper("_cond", self.test(branch.test), *names, *given)

    def check_tensors(self, block: Block, results: Collection[str] = ()) -> None:
        """Raises if a Python value would leave an operator, or one from a tensor enter it.

        torch refuses those even where `compile` could break the graph. `prepare` has its own way.
        """
        for node in () if self.facts.analysis.in_memory else syntax.walk(*block):
            values = []
            if isinstance(node, ast.Return):
                parts = getattr(node.value, "elts", [node.value])
                values = [self.facts.value(part) if part else NONE for part in parts]
            elif isinstance(node, ast.Name) and node.id not in self.counters:
                if isinstance(node.ctx, ast.Store):
                    earlier = self.facts.definitions.reaching(node) if _is_count(node, self) else []
                    values = [*map(self.facts.bound, [node, *earlier])] * (node.id in results)
                elif (value := self.facts.value(node)).contents and value.kind is not Kind.INT:
                    values = [value]
            if any(value.kind in _PYTHON_VALUES for value in values):
                raise NoGraphForm

    def changed_by(self, block: Block, but: Sequence[ast.AST] = ()) -> frozenset[str]:
        """The variables that have other values after a block has run inside an operator."""
        return liveness.assigned(block) | self.effects.changed_in_place(block, but)

    def inside_operator(
        self, block: Block, exits: Exits, but: Sequence[ast.AST] = (), spared: Collection[str] = ()
    ) -> Lines:
        """A block that works on its own copy of each tensor that it changes in place."""
        if any(isinstance(statement, ast.Raise) for statement in block):
            raise NoGraphForm
        self.check_tensors(block)
        lines = self.block(block, exits)
        changed = self.effects.changed_in_place(block, but) & Liveness(parsed(lines)).at_start
        return [f"{name} = {helper('_own', name)}" for name in sorted(changed - {*spared})] + lines


def rebound_inputs(body: Lines) -> frozenset[str]:
    """What a nested function cannot read from its closure, since it also assigns it."""
    block = parsed(body)
    return Liveness(block).at_start & liveness.assigned(block)


def _always_jumps(block: Block) -> bool:
    last = block[-1] if block else None
    if isinstance(last, ast.If):
        return _always_jumps(last.body) and _always_jumps(last.orelse)
    return isinstance(last, syntax.Jump | ast.Raise)


def _is_count(target: ast.Name, writer: Translator) -> bool:
    """As in `n += 1`."""
    update = writer.facts.parent(target)
    return isinstance(update, ast.AugAssign) and syntax.number(update.value) is not None

"""The places at which source code decides something from a number: tests, loops and divisions."""

import ast
import math
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import lru_cache, partial
from numbers import Real
from types import FrameType
from typing import Any, NamedTuple

import torch

from traceready.analysis import syntax
from traceready.runtime import Location
from traceready.runtime.conditions import UNREALISTIC
from traceready.verification.evaluating import OPERATORS, evaluate

_BOUNDING = ("min", "max", "range", "split")
_ROUNDING = ("int", "floor", "ceil")
_COLLECTIONS = (tuple, list, dict, set, frozenset, torch.nn.ModuleDict, torch.nn.ParameterDict)
_A_SIZE = re.compile(r"\.shape\[|\.size\([^)]|\.numel\(|\blen\(\w+[)[]")


class Kind(Enum):
    ORDER = auto()  # n > 64, min(n, 64)
    EQUALITY = auto()  # n == 64
    COUNT = auto()  # range(0, n, 64), x.split(64)
    QUOTIENT = auto()  # n // 64, n / 64, n % 64: these may lead to a decision further on.


class Decision(NamedTuple):
    """One evaluation of such a place."""

    kind: Kind
    outcome: int
    level: float
    """The difference of the two sides, or the quotient."""
    turn: float
    """The level at which the outcome next changes."""


@dataclass(frozen=True, eq=False)
class Site:
    """One such place."""

    node: ast.expr
    location: Location
    only_if: tuple[tuple[ast.expr, bool], ...]
    """The tests on its own statement that lead to it, as in `a and b`, with their outcomes."""

    @property
    def is_threshold(self) -> bool:
        """Whether it may turn once a number is large enough, as `n > 64` and `min(n, 64)` do."""
        if isinstance(self.node, ast.Compare):
            return isinstance(self.node.ops[0], ast.Lt | ast.LtE | ast.Gt | ast.GtE)
        return isinstance(self.node, ast.Call) and syntax.last_name(self.node.func) in _BOUNDING

    @property
    def names_a_size(self) -> bool:
        return bool(_A_SIZE.search(ast.unparse(self.node)))

    def decisions(self, frame: FrameType) -> list[Decision]:
        """What it is about to decide. Raises if that cannot be told."""
        return list(_decisions(self.node, partial(evaluate, frame=frame)))


@dataclass
class Outline:
    """The sites and the branches of one file, by line."""

    sites: dict[int, list[Site]] = field(default_factory=dict)
    branches: dict[int, list[ast.If | ast.IfExp]] = field(default_factory=dict)
    checks: set[int] = field(default_factory=set)
    """The lines of the tests that only raise."""
    loops: set[int] = field(default_factory=set)
    """The lines of the tests of `while`."""
    ranges: set[int] = field(default_factory=set)
    """The lines that call `range`."""


@lru_cache(maxsize=256)
def outline(path: str, text: str) -> Outline:
    """Checks that only raise are left out, since the model rejects their other side."""
    found = Outline()
    queue: list[tuple[ast.AST, tuple[tuple[ast.expr, bool], ...]]] = [(ast.parse(text), ())]
    for node, only_if in queue:
        children: Any = [(child, only_if) for child in ast.iter_child_nodes(node)]
        _note_lines(node, found)
        if isinstance(node, ast.Assert | ast.Raise):
            continue
        if isinstance(node, ast.If) and only_raises(node.body):
            children = [(child, ()) for child in node.orelse]
        elif isinstance(node, ast.If | ast.IfExp):
            found.branches.setdefault(node.test.lineno, []).append(node)
        if isinstance(node, ast.BoolOp):
            earlier = [(test, isinstance(node.op, ast.And)) for test in node.values]
            children = [(test, (*only_if, *earlier[:i])) for i, test in enumerate(node.values)]
        elif isinstance(node, ast.IfExp):
            arms = (node.body, True), (node.orelse, False)
            children = [
                children[0],
                *((arm, (*only_if, (node.test, is_it))) for arm, is_it in arms),
            ]
        for test in _spelt_out(node):
            site = Site(test, Location(path, test.lineno), only_if)
            found.sites.setdefault(test.lineno, []).append(site)
        queue += children
    return found


def _note_lines(node: ast.AST, found: Outline) -> None:
    def lines(statement: ast.stmt | ast.expr, last: ast.expr) -> range:
        return range(statement.lineno, (last.end_lineno or 0) + 1)

    match node:
        case ast.Assert(test):
            found.checks.update(lines(node, test))
        case ast.If(test, body) if only_raises(body):
            found.checks.update(lines(node, test))
        case ast.While(test):
            found.loops.update(lines(node, test))
        case ast.Call(ast.Name("range")):
            found.ranges.update(lines(node, node))


def only_raises(block: list[ast.stmt]) -> bool:
    is_left = any(isinstance(node, syntax.Jump) for node in syntax.walk(*block))
    return bool(block) and isinstance(block[-1], ast.Raise) and not is_left


def _spelt_out(node: ast.AST) -> Iterator[ast.expr]:
    """The sites that `node` stands for: `if n:` asks `n != 0`, and `d.get(n)` asks `n in d`."""
    match node:
        case ast.If(test) if not only_raises(node.body):
            yield from _not_zero(test)
        case ast.IfExp(test) | ast.While(test):
            yield from _not_zero(test)
        case ast.Call(ast.Attribute(table, "get"), [key, *_]):
            yield ast.copy_location(ast.Compare(key, [ast.In()], [table]), node)
        case ast.expr() if _is_site(node):
            yield node


def _not_zero(test: ast.expr) -> Iterator[ast.expr]:
    match test:
        case ast.UnaryOp(ast.Not(), operand):
            yield from _not_zero(operand)
        case ast.BoolOp():
            for operand in test.values:
                yield from _not_zero(operand)
        case ast.Name() | ast.Subscript() | ast.Call() | ast.BinOp():
            yield ast.copy_location(ast.Compare(test, [ast.NotEq()], [ast.Constant(0)]), test)


def _is_site(node: ast.expr) -> bool:
    if isinstance(node, ast.Call):
        return syntax.last_name(node.func) in (*_BOUNDING, *_ROUNDING, "divmod")
    if isinstance(node, ast.BinOp):
        return isinstance(node.op, ast.Div | ast.FloorDiv | ast.Mod)
    return isinstance(node, ast.Compare) and not isinstance(node.ops[0], ast.Is | ast.IsNot)


def _decisions(node: ast.expr, value: Callable[..., Any]) -> Iterator[Decision]:
    if isinstance(node, ast.Compare):
        sides = [value(side) for side in (node.left, *node.comparators)]
        for op, left, right in zip(node.ops, sides, sides[1:], strict=False):
            yield from _comparisons(op, left, right)
    elif isinstance(node, ast.BinOp):
        yield from _quotients(value(node.left), value(node.right))
    elif isinstance(node, ast.Call):
        name = syntax.last_name(node.func)
        value = partial(value, is_measured=name == "split")
        given = [value(argument) for argument in node.args]
        if name == "divmod":
            yield from _quotients(*given)
        elif name in _ROUNDING:
            yield from _quotients(given[0], 1) if given and isinstance(given[0], float) else ()
        elif name == "range":
            steps = range(*given)
            yield from _count(steps.stop - steps.start, steps.step)
        elif name == "split" and isinstance(node.func, ast.Attribute):
            owner = value(node.func.value)
            given = [owner, *given] if torch.is_tensor(owner) else given
            tensor, size, *dim = *given, *(value(keyword.value) for keyword in node.keywords)
            yield from _count(tensor.shape[dim[0] if dim else 0], size)
        elif given:  # Not `x.max()`.
            items = given if len(given) > 1 else given[0]
            for other in items[1:] if isinstance(items, tuple | list) else ():
                yield from _comparisons(ast.Lt(), items[0], other)


def _are_numbers(*values: Any) -> bool:
    is_number = (isinstance(one, Real) and not isinstance(one, bool) for one in values)
    return all(is_number) and all(abs(one) < UNREALISTIC for one in values)


def _comparisons(op: ast.cmpop, left: Any, right: Any) -> Iterator[Decision]:
    if isinstance(op, ast.In | ast.NotIn):
        for item in list(right)[:8] if isinstance(right, _COLLECTIONS) else ():
            yield from _comparisons(ast.Eq(), left, item)
    elif all(isinstance(side, str) and side.isdecimal() for side in (left, right)):
        yield from _comparisons(op, int(left), int(right))  # A size as the name of a layer.
    elif isinstance(left, tuple | list) and isinstance(right, tuple | list):
        for pair in zip(left[:8], right, strict=False):
            yield from _comparisons(op, *pair)
    elif _are_numbers(left, right):
        kind = Kind.EQUALITY if isinstance(op, ast.Eq | ast.NotEq) else Kind.ORDER
        yield Decision(kind, bool(OPERATORS[type(op)](left, right)), float(left - right), 0)


def _count(length: Any, step: Any) -> Iterator[Decision]:
    if _are_numbers(length, step):
        count = max(math.ceil(length / step), 0)
        yield Decision(Kind.COUNT, count, length / step, count)


def _quotients(dividend: Any, divisor: Any) -> Iterator[Decision]:
    """Its floor, its ceiling, and whether it is exact."""
    if _are_numbers(dividend, divisor):
        level = float(dividend / divisor)
        low, high = math.floor(level), math.ceil(level)
        for outcome, turn in ((low, low + 1), (high, high), (low == high, high)):
            yield Decision(Kind.QUOTIENT, outcome, level, turn)

"""A test for an empty tensor needs no guard where both arms give the same number.

    if keys.numel() == 0:
        return 0
    return keys.shape[-2]

So one graph serves an empty cache and a filled one. All other reasoning takes sizes as positive.
"""

import ast
from collections.abc import Callable, Iterator
from typing import Any

import sympy
import torch

from traceready.analysis import syntax
from traceready.backends.export.private import ASSERT_SIZES
from traceready.backends.export.symbolic.expressions import CURRENT
from traceready.backends.export.symbolic.private import formula_of, is_from_shapes
from traceready.runtime import Locator
from traceready.runtime.nodes import guard_message

Shortcut = tuple[ast.Compare, int, ast.expr]
"""A comparison of a size with 0, the constant for that case, and the result for any other."""


def shortcuts_in(function: ast.AST) -> Iterator[Shortcut]:
    for node in ast.walk(function):
        if isinstance(node, ast.IfExp):
            yield from _shortcuts(node.test, node.body, node.orelse)
        for block in syntax.blocks(node) if isinstance(node, ast.stmt) else ():
            for index, statement in enumerate(block):
                if isinstance(statement, ast.If):
                    match statement.body, [*statement.orelse, *block[index + 1 :]]:
                        case [ast.Return(ast.expr() as a)], [ast.Return(ast.expr() as b), *_]:
                            yield from _shortcuts(statement.test, a, b)


def _shortcuts(test: ast.expr, then: ast.expr, otherwise: ast.expr) -> Iterator[Shortcut]:
    """Only the last operand of a test counts, as the others decide whether it can be read."""
    last, join = (test.values[-1], test.op) if isinstance(test, ast.BoolOp) else (test, None)
    match last:
        case ast.Compare(_, [ast.Eq() | ast.Gt() | ast.NotEq() as relation], [ast.Constant(0)]):
            asks_empty = isinstance(relation, ast.Eq)
            constant, other = (then, otherwise) if asks_empty else (otherwise, then)
            is_decisive = join is None or isinstance(join, ast.Or) == asks_empty
            if is_decisive and isinstance(constant, ast.Constant) and type(constant.value) is int:
                yield last, constant.value, other


def unless_empty(count: Any, constant: int, other: Callable[[], Any]) -> Any:
    """`count`, or 1 if `other` gives the constant by itself when some of its factors are 0.

    The graph then checks only the remaining factors.
    """
    recording = CURRENT.get()
    if not recording or recording.arms or type(count) is not torch.SymInt:
        return count
    factors = sympy.Mul.make_args(formula := formula_of(count))
    if not is_from_shapes(formula) or not all(f.is_Symbol or f.is_Integer for f in factors):
        return count
    if type(value := other()) is not torch.SymInt:
        return count
    symbols = sorted(formula.free_symbols, key=str)
    left = [symbol for symbol in symbols if formula_of(value).xreplace({symbol: 0}) != constant]
    sizes = [recording.numbers.number(symbol) for symbol in left]
    if left == symbols or any(size is None for size in sizes):
        return count
    for size in sizes:
        ASSERT_SIZES(size >= 1, guard_message("a tensor is not empty", Locator().here()[0]))
    return 1

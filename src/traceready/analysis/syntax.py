"""Small tests and accessors for `ast` nodes that need no context."""

import ast
import re
from collections.abc import Callable, Iterator, Sequence
from itertools import count
from typing import TypeGuard

Def = ast.FunctionDef | ast.AsyncFunctionDef
Comprehension = ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp
Display = ast.Tuple | ast.List
Jump = ast.Break | ast.Continue | ast.Return

SYMBOLS: dict[type, str] = {ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.Eq: "=="}
SYMBOLS |= {ast.NotEq: "!=", ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">="}


def position(node: ast.AST) -> tuple[int, int]:
    return getattr(node, "lineno", 0), getattr(node, "col_offset", 0)


def end_position(node: ast.AST) -> tuple[int, int]:
    return getattr(node, "end_lineno", 0), getattr(node, "end_col_offset", 0)


def contains(outer: ast.AST, inner: ast.AST) -> bool:
    return position(outer) <= position(inner) and end_position(inner) <= end_position(outer)


def same(a: ast.AST, b: ast.AST) -> bool:
    """Whether two nodes are the same code."""
    return ast.unparse(a) == ast.unparse(b)


def is_name(node: ast.AST | None, name: str | None) -> TypeGuard[ast.Name]:
    return isinstance(node, ast.Name) and node.id == name


def is_none(node: ast.AST | None) -> bool:
    return isinstance(node, ast.Constant) and node.value is None


def is_none_test(node: ast.AST | None) -> bool:
    match node:
        case ast.Compare(ops=[ast.Is() | ast.IsNot()], comparators=[other]):
            return is_none(other)
    return False


def last_name(node: ast.AST) -> str:
    """`c` for `a.b.c` and for `c`; empty for anything else."""
    if isinstance(node, ast.Attribute):
        return node.attr
    return node.id if isinstance(node, ast.Name) else ""


def method_call(node: ast.AST | None, *names: str) -> ast.expr | None:
    """The receiver, if `node` calls one of the named methods."""
    if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
        return node.func.value if node.func.attr in names else None
    return None


def is_logger_call(node: ast.AST) -> bool:
    """Whether it is as `logger.info(...)`, going by the names."""
    levels = ("debug", "info", "warning", "warn", "error", "critical", "log", "warning_once")
    logger = method_call(node, *levels)
    return logger is not None and "log" in ast.unparse(logger).lower()


def number(node: ast.AST | None) -> int | float | None:
    """The value of a numeric literal, which may have a sign."""
    if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub):
        value = number(node.operand)
        return None if value is None else -value
    if isinstance(node, ast.Constant) and isinstance(node.value, int | float):
        return None if isinstance(node.value, bool) else node.value
    return None


def string(node: ast.AST | None) -> str | None:
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else None


def keyword(call: ast.Call, name: str) -> ast.expr | None:
    return next((given.value for given in call.keywords if given.arg == name), None)


def argument(call: ast.Call, index: int, name: str) -> ast.expr | None:
    """The argument given by position or by name."""
    return call.args[index] if index < len(call.args) else keyword(call, name)


def unpacks(call: ast.Call) -> bool:
    """Whether the call has `*args` or `**kwargs`."""
    return any(isinstance(given, ast.Starred) for given in call.args) or unpacks_keywords(call)


def unpacks_keywords(call: ast.Call) -> bool:
    return any(given.arg is None for given in call.keywords)


def keywords(call: ast.Call) -> dict[str, ast.expr]:
    """The named arguments. `**kwargs` has the name ""."""
    return {given.arg or "": given.value for given in call.keywords}


def only_statement(block: Sequence[ast.stmt]) -> ast.stmt | None:
    return block[0] if len(block) == 1 else None


def walk(*nodes: ast.AST) -> Iterator[ast.AST]:
    for node in nodes:
        yield from ast.walk(node)


def only_argument(call: ast.AST | None) -> ast.expr | None:
    if isinstance(call, ast.Call) and len(call.args) == 1 and not call.keywords:
        return None if isinstance(call.args[0], ast.Starred) else call.args[0]
    return None


def only_target(statement: ast.AST | None) -> ast.expr | None:
    """`t` for `t = value` and `t: T = value`."""
    if isinstance(statement, ast.Assign) and len(statement.targets) == 1:
        return statement.targets[0]
    if isinstance(statement, ast.AnnAssign) and statement.value:
        return statement.target
    return None


def indices(subscript: ast.Subscript) -> list[ast.expr]:
    index = subscript.slice
    return index.elts if isinstance(index, ast.Tuple) else [index]


def operands(test: ast.expr, operator: type[ast.boolop]) -> list[ast.expr]:
    """The terms of a chain of `and`, or of `or`."""
    if isinstance(test, ast.BoolOp) and isinstance(test.op, operator):
        return [term for value in test.values for term in operands(value, operator)]
    return [test]


def names_in(*nodes: ast.AST) -> set[str]:
    return {n.id for node in nodes for n in ast.walk(node) if isinstance(n, ast.Name)}


def blocks(statement: ast.AST) -> Iterator[list[ast.stmt]]:
    """The statement lists directly inside a compound statement."""
    for field in ("body", "orelse", "finalbody"):
        block = getattr(statement, field, None)
        if block and isinstance(block, list):
            yield block
    for part in (*getattr(statement, "handlers", ()), *getattr(statement, "cases", ())):
        yield part.body


def statements(body: Sequence[ast.stmt]) -> Iterator[ast.stmt]:
    """Every statement of one scope, in order, without entering nested functions and classes."""
    pending = list(reversed(body))
    while pending:
        statement = pending.pop()
        yield statement
        if not isinstance(statement, _SIMPLE_OR_SCOPE):
            pending += reversed([inner for block in blocks(statement) for inner in block])


_SIMPLE_OR_SCOPE = (ast.Assign, ast.Expr, ast.Return, ast.FunctionDef, ast.ClassDef, Def)


def exits(block: Sequence[ast.stmt]) -> bool:
    """Whether control cannot leave the block by its end, nor go round a loop."""
    return bool(block) and isinstance(block[-1], ast.Return | ast.Raise)


def is_docstring(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.Expr) and string(statement.value) is not None


def first_line(statement: ast.stmt) -> int:
    """The line on which a statement starts, counting its decorators."""
    return min([statement.lineno, *(d.lineno for d in getattr(statement, "decorator_list", ()))])


def unused_name(wanted: str, is_taken: Callable[[str], object]) -> str:
    """The first of `wanted`, `wanted_2`, `wanted_3` and so on that is not taken."""
    numbered = (f"{wanted}_{number}" if number > 1 else wanted for number in count(1))
    return next(name for name in numbered if not is_taken(name))


def has_word(text: str, word: str) -> bool:
    return word in text and bool(re.search(rf"(?<!\w){re.escape(word)}(?!\w)", text))

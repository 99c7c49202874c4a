"""Evaluate a piece of source in a running frame, if that is cheap and changes nothing."""

import ast
import builtins
import operator
from collections.abc import Callable
from inspect import isroutine
from types import FrameType
from typing import Any

import torch

from traceready.runtime.locations import is_user_file
from traceready.runtime.nodes import writes_in_place

_FUNCTIONS = {abs, bool, divmod, float, hasattr, int, isinstance, list, max, min, pow, round}
_FUNCTIONS |= {sum, tuple}
_NUMERIC = {"ceil", "floor", "log", "log2", "prod", "sqrt", "trunc", "isqrt", "maximum", "minimum"}
_DISPLAYS: dict[type, Any] = {ast.Tuple: tuple, ast.List: list, ast.Set: set}
_INDEXED = (tuple, list, dict, torch.Tensor)
_SIZES = {"shape", "ndim", "size", "dim", "numel", "nelement", "ndimension", "bit_length"}

OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.LShift: operator.lshift,
    ast.RShift: operator.rshift,
    ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_,
    ast.USub: operator.neg,
    ast.Not: operator.not_,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Is: operator.is_,
    ast.IsNot: operator.is_not,
    ast.In: lambda item, items: item in items,
    ast.NotIn: lambda item, items: item not in items,
}


class Unknown(Exception):
    """The expression would have to run the user's code."""


class NeedsContents(Unknown):
    """The expression computes on a tensor."""


def evaluate(node: ast.expr, frame: FrameType, is_measured: bool = False) -> Any:
    """The value that `node` has in `frame`. Raises `Unknown`, or what the expression raises.

    It computes on tensors only if the result `is_measured`, as in `len(x.flatten())`.
    """

    def value(node: ast.expr | None) -> Any:
        return node and evaluate(node, frame, is_measured)

    def plain(node: ast.expr) -> Any:
        if isinstance(found := value(node), torch.Tensor) and not is_measured:
            raise NeedsContents
        return found

    match node:
        case ast.Constant():
            return node.value
        case ast.Name(id=name):
            scopes = frame.f_locals, frame.f_globals, vars(builtins)
            for scope in (scope for scope in scopes if name in scope):
                return scope[name]
        case ast.Attribute():
            return getattr(
                evaluate(node.value, frame, is_measured or node.attr in _SIZES), node.attr
            )
        case ast.Tuple(elts=items) | ast.List(elts=items) | ast.Set(elts=items):
            return _DISPLAYS[type(node)](map(value, items))
        case ast.Dict() if all(node.keys):
            return dict(zip(map(value, node.keys), map(value, node.values), strict=True))
        case ast.Slice():
            return slice(value(node.lower), value(node.upper), value(node.step))
        case ast.Subscript() if isinstance(whole := plain(node.value), _INDEXED):
            return whole[plain(node.slice)]
        case ast.UnaryOp():
            return OPERATORS[type(node.op)](plain(node.operand))
        case ast.BinOp():
            return OPERATORS[type(node.op)](plain(node.left), plain(node.right))
        case ast.NamedExpr():
            return value(node.value)
        case ast.IfExp():
            return value(node.body if plain(node.test) else node.orelse)
        case ast.BoolOp(values=[*first, last]):
            for found in map(plain, first):
                if bool(found) == isinstance(node.op, ast.Or):
                    return found
            return value(last)
        case ast.Compare():
            read = value if isinstance(node.ops[0], ast.Is | ast.IsNot) else plain
            sides = [read(side) for side in (node.left, *node.comparators)]
            return all(OPERATORS[type(op)](*sides[i : i + 2]) for i, op in enumerate(node.ops))
        case ast.Call(func=ast.Name(id="len"), args=[sized]):
            return len(evaluate(sized, frame, is_measured=True))
        case ast.Call():
            function = value(node.func)
            if isroutine(function) and is_user_file(_file_of(function)):
                raise Unknown  # It may return a size, even if it is given a tensor.
            read = value if function in (isinstance, hasattr) else plain
            arguments = [read(argument) for argument in node.args]
            keywords = {str(keyword.arg): plain(keyword.value) for keyword in node.keywords}
            is_size = getattr(node.func, "attr", "") in _SIZES
            if is_size or _is_pure(function) or (is_measured and _is_torch(function, keywords)):
                if not any(hasattr(argument, "__next__") for argument in arguments):
                    return function(*arguments, **keywords)
            if isinstance(getattr(function, "__self__", None), torch.Tensor):
                raise NeedsContents
    raise Unknown


def _file_of(function: Any) -> str:
    return str(getattr(getattr(function, "__code__", None), "co_filename", "<string>"))


def _is_torch(function: Any, keywords: dict[str, Any]) -> bool:
    """Whether it is one of torch's own functions, methods or layers, and changes no tensor."""
    is_method = isinstance(getattr(function, "__self__", None), torch.Tensor)
    is_own = is_method or str(getattr(function, "__module__", "")).split(".")[0] == "torch"
    return is_own and not writes_in_place(function, keywords)


def _is_pure(function: Any) -> bool:
    home = getattr(function, "__module__", None) or type(function).__module__
    is_numeric = home in ("math", "numpy") and getattr(function, "__name__", "") in _NUMERIC
    return is_numeric or function in _FUNCTIONS

"""What a line of the user's source does with the values that it takes out of a graph."""

import ast
import builtins
import dis
import linecache
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from types import FrameType
from typing import Any, NamedTuple
from unittest.mock import patch

from traceready.analysis import syntax
from traceready.runtime.locations import Location, is_user_file


class _Lines(NamedTuple):
    output: set[int]
    tables: set[int]
    """The lines that look a key up, and only in collections that the file never adds to."""
    getters: set[int]
    """The lines that call a method named `get`."""
    prepared_for_type_errors: set[int]


def only_shows(place: Location) -> bool:
    """Whether the line only prints, logs or words an error, so that no result depends on it."""
    return place.line in _lines_of(place.path).output


def catches_type_errors(frame: FrameType) -> bool:
    """Whether the user's line stands under `try`, with a way out for a key that has no hash."""
    path = frame.f_code.co_filename
    return is_user_file(path) and frame.f_lineno in _lines_of(path).prepared_for_type_errors


@contextmanager
def keys_watched(cls: type, as_key: Callable[[Any], int | None]) -> Iterator[None]:
    """Let `as_key` give the hash of each `cls` that the user's code looks up in a table.

    A tracer's stand-in for a size hashes by identity, so `size in {256, 512}` is always False.
    That is right for a cache, which then computes the value, so caches are left as they are.
    """
    usual: Callable[[Any], int] = vars(cls).get("__hash__", object.__hash__)

    def hashed(value: Any) -> int:
        own = as_key(value) if _reads_table(sys._getframe(1)) else None
        return usual(value) if own is None else own

    with patch.object(cls, "__hash__", hashed):
        yield


def _reads_table(frame: FrameType) -> bool:
    path = frame.f_code.co_filename
    if not is_user_file(path) or frame.f_lineno not in (lines := _lines_of(path)).tables:
        return False
    is_call = "CALL" in dis.opname[frame.f_code.co_code[frame.f_lasti]]  # Such as of an lru_cache.
    return not is_call or frame.f_lineno in lines.getters


def _lines_of(path: str) -> _Lines:
    return _classify("".join(linecache.getlines(path)))


@lru_cache(maxsize=64)
def _classify(text: str) -> _Lines:
    try:
        nodes = list(ast.walk(ast.parse(text)))
    except SyntaxError:  # A notebook cell, or a file that has changed.
        nodes = []
    output, other, getters = set[int](), set[int](), set[int]()
    reads: list[tuple[str, range]] = []
    filled, tried = set[str](), set[int]()
    messages = {m for node in nodes if isinstance(node, ast.FunctionDef) for m in _messages(node)}
    for node in nodes:
        match node:
            case ast.Try(body, [ast.ExceptHandler(ast.Name("TypeError"))]):
                tried.update(line for statement in body for line in _span(statement))
            case ast.Expr(ast.Call() as call) if _is_output(call):
                output.update(_span(node))
            case ast.Assign() if node in messages:
                output.update(_span(node))
            case ast.stmt():
                other.add(node.lineno)
            case ast.NamedExpr():
                other.update(_span(node))
            case ast.Subscript(owner, ctx=ast.Store()) | ast.Call(
                ast.Attribute(owner, "setdefault" | "add")
            ):
                filled.add(ast.unparse(owner))
            case ast.Subscript(owner) | ast.Compare(_, [ast.In() | ast.NotIn()], [owner]):
                reads.append((ast.unparse(owner), _span(node)))
            case ast.Call(ast.Attribute(owner, "get")):
                reads.append((ast.unparse(owner), _span(node)))
                getters.update(_span(node))
    caches = {line for owner, span in reads if owner in filled for line in span}
    stores = (n for n in nodes if isinstance(n, ast.Subscript) and isinstance(n.ctx, ast.Store))
    caches |= {line for node in stores for line in _span(node)}
    return _Lines(
        output - other, {line for _, span in reads for line in span} - caches, getters, tried
    )


def _messages(function: ast.FunctionDef) -> Iterator[ast.Assign]:
    """The statements that keep a text or an error in a local that is only raised or shown."""
    nodes = list(ast.walk(function))
    shown = set[ast.AST]()
    for node in nodes:
        match node:
            case ast.Raise(ast.expr() as message) | ast.Assert(_, ast.expr() as message):
                shown.update(ast.walk(message))
            case ast.Expr(ast.Call() as call) if _is_output(call):
                shown.update(ast.walk(call))
    names = (node for node in nodes if isinstance(node, ast.Name) and node not in shown)
    needed = {name.id for name in names if isinstance(name.ctx, ast.Load)}
    needed.update(*(node.names for node in nodes if isinstance(node, ast.Global | ast.Nonlocal)))
    if needed & {"locals", "vars", "eval", "exec"} or any(isinstance(n, ast.Try) for n in nodes):
        return
    for node in syntax.statements(function.body):
        match node:
            case ast.Assign([ast.Name(name)], value) if name not in needed and _is_wording(value):
                yield node


def _is_wording(value: ast.expr) -> bool:
    match value:
        case ast.BinOp(text, ast.Mod()) | ast.Call(ast.Attribute(text, "format")):
            return syntax.string(text) is not None
        case ast.Call(ast.Name(name)):
            kind = getattr(builtins, name, None)
            return isinstance(kind, type) and issubclass(kind, Exception)
    return isinstance(value, ast.JoinedStr)


def _is_output(call: ast.Call) -> bool:
    return ast.unparse(call.func) in ("print", "warnings.warn") or syntax.is_logger_call(call)


def _span(node: ast.stmt | ast.expr) -> range:
    return range(node.lineno, (node.end_lineno or node.lineno) + 1)

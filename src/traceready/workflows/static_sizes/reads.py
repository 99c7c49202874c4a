"""Find where code reads a tensor's shape, and where an assert on that shape can stand."""

import ast
from collections.abc import Iterator
from dataclasses import dataclass, field
from math import prod

from traceready.analysis import syntax
from traceready.analysis.facts import Facts
from traceready.analysis.vocabulary import is_in_place

Shape = tuple[int | None, ...]
"""None for an axis whose size differed from call to call."""

RANK, COUNT = "rank", "count"
_BINDERS = ast.Lambda | syntax.Comprehension
_METHODS = {"dim": RANK, "ndimension": RANK, "numel": COUNT, "nelement": COUNT}


@dataclass(frozen=True)
class Read:
    """An expression such as `x.shape[1]`, `x.size()`, `len(x)` or `x.dim()`."""

    node: ast.expr
    tensor: ast.expr
    part: int | slice | str
    """Some of the axes, `RANK` or `COUNT`."""

    def axes(self, shape: Shape) -> list[int] | None:
        """The axes that the value depends on. None if one is missing, or has no single size."""
        every = list(range(len(shape)))
        if isinstance(self.part, str):
            axes = every if self.part == COUNT else []
        elif isinstance(self.part, slice):
            axes = every[self.part]
        elif -len(shape) <= self.part < len(shape):
            axes = [every[self.part]]
        else:
            return None
        return None if any(shape[axis] is None for axis in axes) else axes

    def value(self, shape: Shape) -> int | list[int]:
        sizes = [shape[axis] or 0 for axis in self.axes(shape) or ()]
        if isinstance(self.part, slice):
            return sizes
        return len(shape) if self.part == RANK else prod(sizes)


@dataclass(frozen=True)
class Site:
    """The reads of one tensor's shape that an assert before `statement` covers."""

    statement: ast.stmt
    tensor: ast.expr
    reads: list[Read] = field(default_factory=list)


def sites_in(facts: Facts) -> list[Site]:
    sites: dict[tuple[ast.stmt, str], Site] = {}
    for read in sorted(_reads(facts), key=lambda read: syntax.position(read.node)):
        if _is_plain(read.tensor, facts) and (statement := _guardable(read, facts)):
            key = statement, ast.dump(read.tensor)
            sites.setdefault(key, Site(statement, read.tensor)).reads.append(read)
    return list(sites.values())


def _reads(facts: Facts) -> Iterator[Read]:
    index = facts.function.index
    for attribute in index.of(ast.Attribute):
        if attribute.attr == "ndim" and isinstance(attribute.ctx, ast.Load):
            yield Read(attribute, attribute.value, RANK)
        elif attribute.attr == "shape" and isinstance(attribute.ctx, ast.Load):
            yield from _of_shape(attribute, attribute.value, facts)
    for call in index.of(ast.Call):
        if tensor := facts.cast_of(call, "builtins.len"):
            yield Read(call, tensor, 0)
        elif (tensor := syntax.method_call(call, *_METHODS)) and not call.args:
            yield Read(call, tensor, _METHODS[syntax.last_name(call.func)])
        elif tensor := syntax.method_call(call, "size"):
            if not call.args and not call.keywords:
                yield from _of_shape(call, tensor, facts)
            elif isinstance(axis := syntax.number(syntax.argument(call, 0, "dim")), int):
                yield Read(call, tensor, axis)


def _of_shape(shape: ast.expr, tensor: ast.expr, facts: Facts) -> Iterator[Read]:
    """The outermost read. A tuple cannot stand in where a `torch.Size` is needed as such."""
    node: ast.expr = shape
    part: int | slice | None = slice(None)
    outer = facts.parent(shape)
    if isinstance(outer, ast.Call) and facts.cast_of(outer, "builtins.len"):
        yield Read(outer, tensor, RANK)
        return
    if isinstance(outer, ast.Subscript) and (part := _literal(outer.slice)) is not None:
        node, outer = outer, facts.parent(outer)
    part = slice(None) if part is None else part
    while isinstance(outer, ast.Tuple | ast.List):
        outer = facts.parent(outer)
    if isinstance(part, int) or not isinstance(outer, ast.Attribute | ast.Return):
        yield Read(node, tensor, part)


def _literal(index: ast.expr) -> int | slice | None:
    if not isinstance(index, ast.Slice):
        return number if isinstance(number := syntax.number(index), int) else None
    bounds = (index.lower, index.upper, index.step)
    if all(bound is None or isinstance(syntax.number(bound), int) for bound in bounds):
        return slice(*map(syntax.number, bounds))
    return None


def _is_plain(tensor: ast.expr, facts: Facts) -> bool:
    """A variable or a part of one, which can be evaluated twice. Weights are static already."""
    while isinstance(tensor, ast.Attribute | ast.Subscript):
        if isinstance(tensor, ast.Attribute) and tensor.attr == "shape":
            return False
        if isinstance(tensor, ast.Subscript):
            is_literal = _literal(tensor.slice) is not None or syntax.string(tensor.slice)
            if not is_literal and not isinstance(tensor.slice, ast.Name):
                return False
        tensor = tensor.value
    return isinstance(tensor, ast.Name) and tensor.id != facts.function.self_name


def _guardable(read: Read, facts: Facts) -> ast.stmt | None:
    """The statement before which the tensor already has the shape that the read finds."""
    function = facts.function
    statement = function.statement(read.node)
    for outer in function.ancestors(read.node):
        if outer is statement:
            break
        if isinstance(outer, ast.JoinedStr) or facts.calls(outer, "torch._assert"):
            return None  # Messages and the model's own checks stay as they are.
        if isinstance(outer, _BINDERS) and _binds(outer, syntax.names_in(read.tensor)):
            return None
    if statement is function.node or isinstance(statement, ast.While | ast.Assert | ast.Raise):
        return None
    heads = [statement]
    while facts.is_elif(heads[-1]) and isinstance(above := function.parent(heads[-1]), ast.If):
        heads.append(above)
    return None if any(map(_may_change_a_shape, heads)) else heads[-1]


def _binds(binder: ast.AST, names: set[str]) -> bool:
    if isinstance(binder, ast.Lambda | ast.GeneratorExp):
        return True  # These may run later.
    stored = (n for n in ast.walk(binder) if isinstance(n, ast.Name) and type(n.ctx) is ast.Store)
    return any(name.id in names for name in stored)


def _may_change_a_shape(statement: ast.stmt) -> bool:
    """Whether the statement's own expressions rebind a name or call a method like `squeeze_`."""
    heads = (part for part in ast.iter_child_nodes(statement) if not isinstance(part, ast.stmt))
    return any(
        isinstance(node, ast.NamedExpr)
        or (isinstance(node, ast.Call) and _mutates(syntax.last_name(node.func)))
        for head in heads
        for node in ast.walk(head)
    )


def _mutates(method: str) -> bool:
    return is_in_place(method) or method in ("pop", "insert", "reverse", "update")

import ast
import re

from traceready.analysis.values import sequence
from traceready.editing.edits import Annotate, Code, Edit, fix
from traceready.rules import SEQUENCES, Cause, Facts, Hit, Kind, Value, Where, rule, syntax
from traceready.rules.shared import types

_WINDOW = re.compile(r"(^|_)(win(dow)?_?(size|len|length|h|w|height|width)|ws|window)$", re.I)
_INT = Value(Kind.INT)


@rule(
    Cause.UNSCRIPTABLE,
    remedy="annotate it as `int`, or as `Tuple[int, int]` if it is a pair",
    where=Where.FORWARD | Where.CONSTRUCTOR | Where.UNCALLED,
    by_default=True,
)
def window_size_annotation(node: ast.FunctionDef, facts: Facts) -> Hit | None:
    """TorchScript takes a window size that has no annotation for a tensor."""
    function = facts.function
    windows = [p for p in function.parameters if _WINDOW.search(p.arg)]
    in_constructor = function.name == "__init__"
    if in_constructor:
        windows = [p for p in windows if not p.annotation]
    elif not windows or all(p.annotation for p in function.parameters):
        return None
    if not types.can_annotate(facts):
        return None
    sizes = {p: size for p in windows if (size := _size(p, facts))}
    is_used = in_constructor or facts.analysis.runs_in_forward(function)
    if not is_used and not any(facts.bound(p).is_tensor for p in function.parameters):
        return None
    if sizes and not in_constructor:
        others = [p for p in function.parameters if facts.bound(p).kind is Kind.INT]
        sizes = {p: facts.bound(p) for p in others} | sizes
    typed: dict[ast.arg | ast.expr, Value] = {
        p: size
        for p, size in sizes.items()
        if not p.annotation
        and (in_constructor or not size.optional or types.is_checked_for_none(p, facts))
    }
    if in_constructor:
        typed |= _attributes({p.arg: size for p, size in sizes.items() if p in typed}, facts)
    edits: list[Edit] = [
        Annotate(place, code) for place, size in typed.items() if (code := _type(size, facts))
    ]
    if not edits:
        return None
    first = next((p for p in windows if p in typed), next(iter(typed)))
    if in_constructor:
        return Hit(first, "this window size has no type to tell a reader", fix(*edits), Cause(0))
    return Hit(first, "this window size has no type, which only TorchScript needs", fix(*edits))


def _type(size: Value, facts: Facts) -> Code | None:
    """TorchScript ignores a constructor's types, so there a list or a tuple is a `Sequence`."""
    if size.kind is Kind.SEQUENCE and facts.function.name == "__init__":
        return Code("Optional[Sequence[int]]" if size.optional else "Sequence[int]")
    return types.annotation(size)


def _size(parameter: ast.arg, facts: Facts) -> Value | None:
    """The parameter's type, if it is an int or a tuple of ints."""
    value = facts.bound(parameter)
    if value.kind is Kind.INT:
        return value
    if isinstance(facts.function.defaults.get(parameter), ast.List):
        is_open = facts.function.name == "__init__" and value.item().kind is Kind.INT
        return value._replace(kind=Kind.SEQUENCE) if is_open else None
    if value.kind in SEQUENCES and value.item().kind is Kind.INT:
        is_pair = value.kind is Kind.SEQUENCE and not _may_be_a_list(parameter, facts)
        return value._replace(kind=Kind.TUPLE) if is_pair and value.items else value
    if value.kind not in (Kind.UNKNOWN, Kind.TUPLE, Kind.SEQUENCE) or parameter.annotation:
        return None
    reads: list[tuple[Facts, ast.expr]] = [(facts, r) for r in facts.definitions.readers(parameter)]
    for _, read in list(reads):
        if name := facts.function.own_attribute(syntax.only_target(facts.parent(read))):
            reads += facts.attribute_reads(name)
    uses = [(owner.parent(read), read) for owner, read in reads]
    axes = {
        syntax.number(u.slice) for u, r in uses if isinstance(u, ast.Subscript) and r is u.value
    }
    if axes in ({0, 1}, {0, 1, 2}):
        return sequence(Kind.TUPLE, [_INT] * len(axes))._replace(optional=value.optional)
    is_int = not axes and any(owner.uses.must_be_int(read) for owner, read in reads)
    alone = any(isinstance(use, ast.Call | ast.keyword) for use, _ in uses)
    computed = any(isinstance(use, ast.BinOp | ast.Tuple) for use, _ in uses)
    return _INT._replace(optional=value.optional) if is_int and (computed or not alone) else None


def _may_be_a_list(parameter: ast.arg, facts: Facts) -> bool:
    given = facts.analysis.inference.callers.arguments(facts.function, parameter)
    return any(facts.analysis.inference.value(node, at).kind is Kind.LIST for at, node in given)


def _attributes(sizes: dict[str, Value], facts: Facts) -> dict[ast.arg | ast.expr, Value]:
    """The first assignment of each window size that the constructor keeps."""
    found: dict[ast.arg | ast.expr, Value] = {}
    for statement in facts.function.node.body:
        target = syntax.only_target(statement)
        name = facts.function.own_attribute(target)
        if not name or not _WINDOW.search(name) or not isinstance(statement, ast.Assign):
            continue
        assert target and facts.cls
        size = _INT if isinstance(syntax.number(statement.value), int) else None
        if isinstance(given := statement.value, ast.Name) and given.id in sizes:
            size = sizes[given.id] if len(facts.function.index.bindings[given.id]) == 1 else None
        first, *later = facts.stores(target)
        kinds = {facts.of(s.function).value(s.value).kind for s in later if s.value}
        if size and first.node is target and kinds <= {size.kind, Kind.UNKNOWN}:
            if not facts.classes.declares(facts.cls, name):
                found[target] = size
    return found

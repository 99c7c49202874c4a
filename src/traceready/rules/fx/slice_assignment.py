import ast

from traceready.analysis import placement
from traceready.editing.edits import Code, Fix, Hole, Replace, fix
from traceready.rules import NUMBERS, Cause, Facts, Hit, Kind, rule, syntax

_IN_PLACE = {ast.Add: "add_", ast.Sub: "sub_", ast.Mult: "mul_", ast.Div: "div_"}


@rule(
    Cause.PROXY,
    remedy="build the result with `torch.cat`, `torch.where`, `index_put` or `slice_scatter`",
)
def slice_assignment(statement: ast.Assign | ast.AugAssign, facts: Facts) -> Hit | None:
    """An FX Proxy does not support `x[...] = value`."""
    target = statement.target if isinstance(statement, ast.AugAssign) else statement.targets[0]
    if not isinstance(target, ast.Subscript):
        return None
    owner = facts.value(target.value)
    has_axes = isinstance(target.slice, ast.Tuple) and any(map(_keeps_axes, target.slice.elts))
    if not owner.traced or not (owner.is_tensor or (owner.kind is Kind.UNKNOWN and has_axes)):
        return None
    single = isinstance(statement, ast.AugAssign) or len(statement.targets) == 1
    change = _recorded(statement, target, facts) if single else None
    return Hit(target, "FX cannot assign to part of a tensor", change)


def _recorded(
    statement: ast.Assign | ast.AugAssign, target: ast.Subscript, facts: Facts
) -> Fix | None:
    source = facts.definitions.assigned(target.value)
    if not facts.uses.is_pure(target) or (source and placement.fx_constant(source, facts)):
        return None
    kind = facts.value(statement.value).kind
    if kind is Kind.NUMBER and facts.value(statement.value).contents:
        return None  # TorchScript gives `.item()` a type that no annotation admits.
    literal = getattr(statement.value, "value", None)
    value: Hole = int(literal) if isinstance(literal, bool) else statement.value
    if kind not in (*NUMBERS, Kind.TENSOR, Kind.UNKNOWN) and value is statement.value:
        return None
    indices = [i for i in syntax.indices(target) if not _keeps_axes(i)]
    values = [facts.value(index) for index in indices]
    if all(one.kind is Kind.INT for one in values):
        doubt = None if all(one.is_int for one in values) else "each index is an int"
        if isinstance(statement, ast.Assign):
            new = Code("_assign(view, value)", view=target, value=value)
        elif facts.value(target.value).defies(Kind.TENSOR):
            return None
        elif method := _IN_PLACE.get(type(statement.op)):
            new = Code(f"_keep(view.{method}(value))", view=target, value=value)
            doubt = doubt if facts.value(target.value).is_tensor else "this is a tensor"
        else:
            return None
        return fix(Replace(statement, new), assuming=doubt)
    if isinstance(statement, ast.Assign) and indices == [target.slice] and values[0].is_tensor:
        new = Code("_assign_at(x, index, value)", x=target.value, index=target.slice, value=value)
        return fix(Replace(statement, new))
    return None


def _keeps_axes(index: ast.expr) -> bool:
    is_filler = isinstance(index, ast.Constant) and index.value in (None, Ellipsis)
    return is_filler or isinstance(index, ast.Slice)

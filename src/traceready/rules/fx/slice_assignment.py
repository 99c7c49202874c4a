import ast

from traceready.analysis import placement
from traceready.editing.edits import Code, Fix, Replace, fix
from traceready.rules import Cause, Facts, Hit, Kind, rule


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
    if facts.called_name(target.value).startswith("_assignable"):
        return None
    return Hit(target, "FX cannot assign to part of a tensor", _recorded(target.value, facts))


def _recorded(tensor: ast.expr, facts: Facts) -> Fix | None:
    """The statement stays whole, since the TorchScript ONNX exporter loses any other spelling."""
    source = facts.definitions.assigned(tensor)
    if source and placement.fx_constant(source, facts):
        return None
    return fix(Replace(tensor, Code("_assignable(x)", x=tensor)))


def _keeps_axes(index: ast.expr) -> bool:
    is_filler = isinstance(index, ast.Constant) and index.value in (None, Ellipsis)
    return is_filler or isinstance(index, ast.Slice)

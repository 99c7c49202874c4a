import ast

from traceready.editing.edits import Code, Replace, fix
from traceready.rules import Cause, Facts, Hit, rule, syntax
from traceready.rules.shared.conditions import traced_name


@rule(Cause.PROXY, remedy="use `narrow`, if the size never exceeds the tensor's")
def constant_sliced_by_size(node: ast.Subscript, facts: Facts) -> Hit | None:
    """FX does not trace a buffer, so it cannot slice one by a traced size."""
    slices = [index for index in syntax.indices(node) if isinstance(index, ast.Slice)]
    traced = [one for one in slices if (one.lower or one.upper) and facts.value(one).traced]
    if not traced or not isinstance(node.ctx, ast.Load):
        return None
    if facts.called_name(node.value).startswith("_traced_with"):
        return None
    value = facts.value(node.value)
    if not value.is_tensor or value.traced:
        return None
    size = traced_name(traced[0], facts)
    new = Code("_traced_with(tensor, size)", tensor=node.value, size=size or "")
    change = fix(Replace(node.value, new)) if size else None
    return Hit(node, "FX cannot slice a buffer or a constant by a traced size", change)

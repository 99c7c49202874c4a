import ast

from traceready.editing.edits import Edit, Replace, fix, tuple_of
from traceready.rules import Cause, Facts, Hit, Kind, rule, syntax
from traceready.rules.shared import arithmetic
from traceready.rules.shared.python_uses import python_use
from traceready.rules.shared.shapes import copied_shape, fit_in_shape, list_claim, takes_as_shape


@rule(
    Cause.SIZE_CAST | Cause.PROXY,
    remedy="pass the shape itself, or unpack it as in `h, w = x.shape[2:]`",
)
def size_list(node: ast.Call | ast.ListComp, facts: Facts) -> Hit | None:
    """A list that is made from a shape loops over it, and `int` on each element freezes it."""
    if isinstance(node, ast.Call):
        inner = node.args[0] if node.args and type(node.func) is ast.Name else None
        if not inner or not facts.cast_of(node, "builtins.list", "builtins.tuple"):
            return None
    elif facts.cast_of(facts.parent(node), "builtins.list", "builtins.tuple"):
        return None
    else:
        inner = node
    shape = copied_shape(inner, facts) or inner
    value = facts.value(shape)
    if value.kind is not Kind.SHAPE or not value.traced:
        return None
    edits = _as_shape(node, facts)
    use = None if shape is inner else python_use(node, facts)
    doubt = use and f"{use} accepts a traced size"
    change = (
        None
        if edits is None
        else fix(Replace(node, shape), *edits, assuming=doubt, claims=list_claim(facts))
    )
    if shape is inner:
        return Hit(node, "FX cannot loop over a shape to copy it", change, Cause.PROXY)
    message = "`int()` freezes each of these sizes"
    return Hit(node, message, change, arithmetic.causes(value.traced))


def _as_shape(node: ast.expr, facts: Facts) -> list[Edit] | None:
    """The edits after which every use takes a `torch.Size`; None if one would tell it apart."""
    edits: dict[ast.AST, Edit] = {}

    def carrier(inner: ast.AST, parent: ast.AST) -> ast.AST | None:
        if isinstance(parent, ast.Subscript) and isinstance(parent.slice, ast.Slice):
            return parent if inner is parent.value and isinstance(parent.ctx, ast.Load) else None
        if not isinstance(parent, ast.BinOp) or not isinstance(parent.op, ast.Add):
            return None
        other = parent.left if inner is parent.right else parent.right
        if not isinstance(other, syntax.Display) or not other.elts:
            return None
        if isinstance(other, ast.List):
            edits[other] = Replace(other, tuple_of(other.elts))
        return parent if fit_in_shape(other.elts, facts) else None

    for end in facts.uses.ends(node, carrier):
        parent, call = facts.parent(end), facts.uses.consumer(end)
        indexed = isinstance(parent, ast.Subscript) and isinstance(parent.ctx, ast.Load)
        indexed = indexed and end is getattr(parent, "value", None)  # As an index, a tuple differs.
        unpacked = isinstance(syntax.only_target(parent), ast.Tuple)
        to_torch = takes_as_shape(call, facts)
        if not (indexed or unpacked or to_torch or isinstance(parent, ast.Starred)):
            return None
    return list(edits.values())

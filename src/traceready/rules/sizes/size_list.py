import ast

from traceready.analysis import syntax
from traceready.analysis import vocabulary as torch_words
from traceready.analysis.facts import Facts
from traceready.analysis.values import Kind
from traceready.editing.edits import Edit, Replace, fix, tuple_of
from traceready.rules.registry import Hit, rule
from traceready.rules.sizes import arithmetic
from traceready.targets import EXPORT, FX, ONNX, TRACE


@rule(
    "size-list",
    on=(ast.Call, ast.ListComp),
    breaks={FX, EXPORT},
    silent={TRACE, ONNX},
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
    change = None if edits is None else fix(Replace(node, shape), *edits, claims=list_claim(facts))
    if shape is inner:
        return Hit(node, "FX cannot loop over a shape to copy it", change, {FX})
    message = "`int()` freezes each of these sizes"
    return Hit(node, message, change, arithmetic.suffering(value.traced))


def list_claim(facts: Facts) -> list[str]:
    """Keeps a fix that turns a list into a shape out of the round of one that relies on a list."""
    return [f"{facts.function.key}: lists"]


def fit_in_shape(elements: list[ast.expr], facts: Facts) -> bool:
    """A `torch.Size` holds only ints."""
    values = map(facts.value, elements)
    return not any(v.kind in (Kind.NONE, Kind.FLOAT, Kind.TENSOR) for v in values)


def takes_as_shape(call: ast.Call | None, facts: Facts) -> bool:
    """Whether a call makes the same of a shape as of a list. `torch.Tensor` does not."""
    name = facts.uses.operation(call) if call else ""
    if not call or not name or name == "new" or name in torch_words.LEGACY_TYPES:
        return False
    return facts.value(call).is_tensor


def copied_shape(node: ast.expr, facts: Facts) -> ast.expr | None:
    """`shape` in `map(int, shape)` and in `[int(n) for n in shape]`."""
    if isinstance(node, ast.Call) and facts.calls(node, "builtins.map") and len(node.args) == 2:
        return node.args[1] if facts.dotted(node.args[0]) == "builtins.int" else None
    if isinstance(node, ast.ListComp | ast.GeneratorExp) and len(node.generators) == 1:
        loop, element = node.generators[0], facts.cast_of(node.elt, "builtins.int") or node.elt
        return loop.iter if not loop.ifs and syntax.same(element, loop.target) else None
    return None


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
        unpacked = isinstance(syntax.only_target(parent), ast.Tuple)
        to_torch = takes_as_shape(call, facts)
        if not (indexed or unpacked or to_torch or isinstance(parent, ast.Starred)):
            return None
    return list(edits.values())

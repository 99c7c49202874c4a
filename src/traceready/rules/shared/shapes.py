"""Where a `torch.Size` can stand in for a list of sizes."""

import ast

from traceready.analysis import vocabulary
from traceready.rules import Facts, Kind, syntax


def list_claim(facts: Facts) -> list[str]:
    """A claim, so that no round both turns a list into a shape and relies on it being a list."""
    return [f"{facts.function.key}: lists"]


def fit_in_shape(elements: list[ast.expr], facts: Facts) -> bool:
    """Whether the elements may all be ints, as those of a `torch.Size` must."""
    values = map(facts.value, elements)
    return not any(v.kind in (Kind.NONE, Kind.FLOAT, Kind.TENSOR) for v in values)


def takes_as_shape(call: ast.Call | None, facts: Facts) -> bool:
    """Whether a call makes the same of a shape as of a list. `torch.Tensor` does not."""
    name = facts.uses.operation(call) if call else ""
    if not call or not name or name == "new" or name in vocabulary.LEGACY_TYPES:
        return False
    return facts.value(call).is_tensor


def copied_shape(node: ast.expr, facts: Facts) -> ast.expr | None:
    """`shape` in `map(int, shape)` and in `[int(n) for n in shape]`."""
    if facts.calls(node, "builtins.map") and len(node.args) == 2:
        return node.args[1] if facts.dotted(node.args[0]) == "builtins.int" else None
    if isinstance(node, ast.ListComp | ast.GeneratorExp) and len(node.generators) == 1:
        loop, element = node.generators[0], facts.cast_of(node.elt, "builtins.int") or node.elt
        return loop.iter if not loop.ifs and syntax.same(element, loop.target) else None
    return None

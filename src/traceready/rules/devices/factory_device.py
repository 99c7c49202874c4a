import ast

from traceready.analysis import placement, vocabulary
from traceready.analysis.placement import Fate
from traceready.editing.edits import ChangeCall, Code, Edit, Replace, fix
from traceready.rules import Cause, Facts, Hit, rule, syntax


@rule(
    Cause.STAYS_ON_CPU,
    names=vocabulary.FACTORIES | {"stack"},
    remedy="pass `device=x.device`, where `x` is the tensor that it is used with",
)
def factory_device(call: ast.Call, facts: Facts) -> Hit | None:
    """A factory with no device builds on the CPU, wherever the model is."""
    name = facts.uses.operation(call)
    if not facts.dotted(call.func) or not _builds_on_default_device(call, name, facts):
        return None
    fates = placement.fates(call, facts)
    if Fate.MEETS not in fates or Fate.MOVED in fates:
        return None
    message = f"`{facts.text(call.func)}` builds on the CPU, and then meets the model's tensors"
    certain = placement.traced_input(call, facts)
    source = certain or placement.traced_input(call, facts, certain=False)
    if not source:
        return Hit(call, message)
    device = Code("x.device", x=source)
    edit: Edit = ChangeCall(call, add={"device": device})
    if name in vocabulary.RANDOM_FACTORIES or name == "stack":  # A GPU has its own random stream.
        edit = Replace(call, Code("x.to(device)", x=call, device=device))
    doubt = None
    if not certain:
        doubt = f"`{source}` is a tensor"
    elif facts.mentions(".cpu(", ".cuda(") or _moves_a_result(call, facts):
        doubt = f"the tensors that it meets are on the device of `{source}`"
    elif not facts.value(call).traced and fates.keys() != {Fate.MEETS}:
        doubt = "its other uses accept a traced tensor"
    return Hit(call, message, fix(edit, assuming=doubt))


def _moves_a_result(call: ast.Call, facts: Facts) -> bool:
    """Whether something computed from the tensor is moved, so that it may be on the CPU so far."""

    def carrier(_node: ast.AST, parent: ast.AST) -> ast.AST | None:
        moves = isinstance(parent, ast.Attribute) and parent.attr == "to"
        return parent if isinstance(parent, ast.expr) and not moves else None

    uses = (facts.parent(end) for end in facts.uses.ends(call, carrier))
    moves = (facts.parent(use) for use in uses if isinstance(use, ast.Attribute))
    return any(isinstance(move, ast.Call) and "device" in facts.text(move) for move in moves)


def _builds_on_default_device(call: ast.Call, name: str, facts: Facts) -> bool:
    first = call.args[0] if call.args else None
    if name == "stack":
        parts = [first.elt] if isinstance(first, ast.ListComp) else getattr(first, "elts", [])
        return bool(parts) and all(_is_scalar(p) and placement.is_built(p, facts) for p in parts)
    return not (_is_scalar(call) or syntax.keyword(call, "out")) and placement.is_built(call, facts)


def _is_scalar(node: ast.expr) -> bool:
    """Whether this builds a 0-dim tensor, which torch combines with tensors of any device."""
    size = node.args[0] if isinstance(node, ast.Call) and node.args else None
    return isinstance(size, syntax.Display) and not size.elts

import ast

from traceready.editing.edits import Code, Fix, Replace, call_of, fix
from traceready.rules import NUMBERS, SEQUENCES, Cause, Facts, Hit, Kind, rule, syntax
from traceready.rules.shared import arithmetic
from traceready.rules.shared.factories import layout_doubt


@rule(
    Cause.PROXY | Cause.UNRECORDED,
    names={"tensor", "as_tensor", "new_tensor"},
    remedy="stack scalars that are made with `torch.full((), size)`",
)
def tensor_of_sizes(call: ast.Call, facts: Facts) -> Hit | None:
    """`torch.tensor([h, w])` copies sizes into a constant."""
    owner = syntax.method_call(call, "new_tensor")
    if not call.args or not (owner or facts.calls(call, "torch.tensor", "torch.as_tensor")):
        return None
    value = facts.value(call.args[0])
    while value.kind in SEQUENCES:
        value = value.item()
    if not value.is_size:
        return None
    message = "these sizes are copied into a constant tensor"
    return Hit(call, message, _stacked(call, owner, facts), arithmetic.causes(value.traced))


def _stacked(call: ast.Call, owner: ast.expr | None, facts: Facts) -> Fix | None:
    options = syntax.keywords(call)
    repeated = [*options.values(), *([owner] if owner else [])]
    if len(call.args) > 1 or {*options} - {"dtype", "device"}:
        return None
    if not all(map(facts.uses.is_pure, repeated)):
        return None
    full = Code("x.new_full", x=owner) if owner else Code("torch.full")
    kinds: set[Kind] = set()

    def build(data: ast.expr) -> Code:
        if isinstance(data, syntax.Display):
            return Code("torch.stack([parts])", parts=[build(part) for part in data.elts])
        kinds.add(Kind.MIXED if isinstance(data, ast.Starred) else facts.value(data).kind)
        return call_of(full, [Code("()"), data], options)

    new = build(call.args[0])
    if not kinds <= {*NUMBERS, Kind.UNKNOWN}:
        return None
    alike = len(kinds) == 1 or ((owner or "dtype" in options) and Kind.UNKNOWN not in kinds)
    if any(facts.value(part).presumed for part in getattr(call.args[0], "elts", call.args)):
        return fix(Replace(call, new), assuming="each element is a Python number")
    doubt = layout_doubt(owner, facts) if owner else None
    return fix(Replace(call, new), assuming=doubt if alike else "the elements have one type")

import ast

from traceready.editing.edits import Code, Insert, fix
from traceready.rules import NUMBERS, Cause, Facts, Hit, rule, syntax

_CHECKS = """\
if not torch.jit.is_scripting() and _in_export():
    torch._check(start >= 0)
    torch._check(stop <= tensor.shape[axis])
"""


@rule(Cause.UNCHECKED_BOUND, remedy="say with `torch._check` that the slice lies inside the tensor")
def slice_from_value(place: ast.Subscript, facts: Facts) -> Hit | None:
    """Export cannot tell the length of a slice that starts at a number from a tensor."""
    if not isinstance(place.ctx, ast.Store):
        return None
    parts, statement = syntax.indices(place), facts.function.statement(place)
    for at, part in enumerate(parts):
        match part:
            case ast.Slice(ast.expr() as start, ast.expr() as stop, None):
                if facts.value(start).contents and _is_a_fixed_way_on(stop, start, facts):
                    break
    else:
        return None
    if f"_check({facts.text(start)} >= 0" in facts.text(facts.function.node):
        return None
    if facts.value(getattr(statement, "value", place)).kind in NUMBERS:
        return None  # It fills a slice of any length.
    message = "export cannot tell whether this slice is as long as what is written to it"
    if not all(isinstance(p, ast.Slice) or syntax.number(p) is not None for p in parts[:at]):
        return Hit(place, message)
    tensor = place.value
    if isinstance(tensor, ast.Call) and facts.called_name(tensor).startswith("_assignable"):
        tensor = tensor.args[0]
    if not all(map(facts.uses.is_pure, (start, stop, tensor))):
        return Hit(place, message)
    checks = Code(_CHECKS, start=start, stop=stop, tensor=tensor, axis=at)
    assumption = "the slice starts at 0 or later, and ends inside the tensor"
    return Hit(place, message, fix(Insert(statement, [checks]), assuming=assumption))


def _is_a_fixed_way_on(stop: ast.expr, start: ast.expr, facts: Facts) -> bool:
    """Whether `stop` is `start + n`."""
    match facts.expanded(stop):
        case ast.BinOp(left, ast.Add(), right):
            return syntax.same(left, start) or syntax.same(right, start)
    return False

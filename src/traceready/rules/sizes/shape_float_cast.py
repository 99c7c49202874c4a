import ast

from traceready.editing.edits import Code, Replace
from traceready.rules import Cause, Facts, Hit, Kind, rule
from traceready.rules.shared import arithmetic


@rule(Cause.SIZE_CAST | Cause.PROXY, names={"float"}, remedy="divide by the size itself")
def shape_float_cast(call: ast.Call, facts: Facts) -> Hit | None:
    """`float()` makes a Python float of a size, which freezes it."""
    size = facts.cast_of(call, "builtins.float")
    if not size or not (traced := arithmetic.follows_size(size, facts)):
        return None
    parent, kind = facts.parent(call), facts.value(size).kind
    divides = isinstance(parent, ast.BinOp) and isinstance(parent.op, ast.Div)
    new = size if divides or kind is Kind.FLOAT else Code("n * 1.0", n=size)
    doubt = "the operands are numbers, not tensors" if kind is Kind.UNKNOWN else None
    change = arithmetic.symbolic(call, facts, Replace(call, new), assuming=doubt)
    message = arithmetic.freezes(call, traced, facts)
    return Hit(call, message, change, arithmetic.causes(traced))

import ast

from traceready.analysis.facts import Facts
from traceready.analysis.values import Kind
from traceready.editing.edits import Code, Replace
from traceready.rules.registry import Hit, rule
from traceready.rules.sizes import arithmetic
from traceready.targets import EXPORT, FX, ONNX, TRACE


@rule(
    "shape-float-cast",
    on=ast.Call,
    names={"float"},
    breaks={FX, EXPORT},
    silent={TRACE, ONNX},
    remedy="divide by the size itself",
)
def shape_float_cast(call: ast.Call, facts: Facts) -> Hit | None:
    """`float()` makes a Python float of a size, which freezes it."""
    size = facts.cast_of(call, "builtins.float")
    if not size or not (traced := arithmetic.follows_size(size, facts)):
        return None
    parent, kind = facts.parent(call), facts.value(size).kind
    divides = isinstance(parent, ast.BinOp) and isinstance(parent.op, ast.Div)
    new = size if divides or kind is Kind.FLOAT else Code("n * 1.0", n=size)
    doubt = "the operands are numbers, not tensors" if kind is Kind.UNKNOWN else None
    return Hit(
        call,
        "`float()` freezes a size that should follow the input",
        arithmetic.symbolic(call, facts, Replace(call, new), assuming=doubt),
        arithmetic.suffering(traced),
    )

import ast

from traceready.analysis import axes
from traceready.editing.edits import Code, Replace, call_of, fix
from traceready.rules import Cause, Facts, Hit, Kind, rule, syntax


@rule(
    Cause.UNRECORDED | Cause.SIZE_AS_SPLIT,
    names={"split", "_split"},
    remedy="use `chunk`, or pass a list of sizes",
)
def split_by_size(call: ast.Call, facts: Facts) -> Hit | None:
    """`split` casts a single size to a Python int, which freezes it in a trace."""
    if (callee := facts.callee(call)) and callee.is_helper:  # It serves only a trace.
        return Hit(call, "ONNX cannot split by a size that varies", None, Cause.SIZE_AS_SPLIT)
    owner = None if facts.dotted(call.func) else syntax.method_call(call, "split")
    if not owner and not facts.calls(call, "torch.split"):
        return None
    if callee:
        return None
    given = [owner, *call.args] if owner else call.args
    if len(given) < 2 or syntax.unpacks(call) or syntax.keywords(call).keys() - {"dim"}:
        return None
    size = facts.value(given[1])
    if not size.is_size or size.kind is Kind.FLOAT or axes.is_constant(given[1], facts):
        return None
    new = call_of(Code("_split"), given, syntax.keywords(call))
    return Hit(
        call,
        "a trace splits by the example's size",
        fix(Replace(call, new), cures=Cause.UNRECORDED),
    )

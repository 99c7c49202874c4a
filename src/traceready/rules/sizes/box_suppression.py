import ast

from traceready.analysis.scopes import Function
from traceready.editing.edits import Code, Replace, call_of, fix
from traceready.rules import Cause, Facts, Hit, rule, syntax

_OPERATOR = "torch.ops.torchvision.nms"


@rule(
    Cause.FEW_BOXES | Cause.PROXY,
    names={"nms", "batched_nms"},
    remedy="add two empty boxes before the call, and drop them from its result",
)
def box_suppression(call: ast.Call, facts: Facts) -> Hit | None:
    """A graph of torchvision's `nms` raises if fewer than two boxes survive."""
    callee = facts.resolve(call.func)
    is_its_source = isinstance(callee, Function) and callee.module.mentions(f"return {_OPERATOR}(")
    if not is_its_source and not facts.dotted(call.func).startswith("torchvision.ops."):
        return None
    if is_its_source and isinstance(callee, Function) and callee.module is facts.function.module:
        return None
    message = "a graph of this call cannot take every number of boxes"
    if syntax.unpacks(call):
        return Hit(call, message)
    general = call_of(Code(f"_{facts.called_name(call)}"), call.args, syntax.keywords(call))
    new = Code(
        "call if torch.jit.is_scripting() or not _in_graph() else general",
        call=call,
        general=general,
    )
    assumption = "the boxes are not quantised, and boxes of equal score may come in any order"
    return Hit(call, message, fix(Replace(call, new), assuming=assumption, cures=Cause.FEW_BOXES))

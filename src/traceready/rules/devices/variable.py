import ast

from traceready.analysis import placement
from traceready.editing.edits import Code, Replace, fix
from traceready.rules import Cause, Facts, Hit, rule, syntax


@rule(
    Cause.VARIABLE | Cause.PROXY | Cause.UNSCRIPTABLE,
    names={"Variable"},
    remedy="`Variable(x)` means `x.detach()`",
)
def variable(call: ast.Call, facts: Facts) -> Hit | None:
    """`Variable` is a wrapper from before torch 0.4, which FX, TorchScript and Dynamo refuse."""
    if not facts.calls(call, "torch.autograd.Variable") or not call.args:
        return None
    tensor, needs = call.args[0], syntax.argument(call, 1, "requires_grad")
    value, change = facts.value(tensor), None
    if len(call.args) <= 2 and {*syntax.keywords(call)} <= {"requires_grad", "volatile"}:
        is_new = placement.is_builder(tensor, facts) and "requires_grad" not in facts.text(tensor)
        is_new = is_new and "as_tensor" not in facts.text(tensor)
        new = Code("x", x=tensor) if is_new else Code("x.detach()", x=tensor)
        if needs and getattr(needs, "value", None) is not False:
            new = Code("x.requires_grad_(needs)", x=new, needs=needs)
        doubt = "the argument is never None" if value.optional else None
        is_refuted = doubt and facts.analysis.evidence  # A run that had no None proves nothing.
        change = (
            None if syntax.unpacks(call) or is_refuted else fix(Replace(call, new), assuming=doubt)
        )
    causes = None if value.traced else Cause.VARIABLE | Cause.UNSCRIPTABLE
    return Hit(call, "`Variable` cannot be captured", change, causes)

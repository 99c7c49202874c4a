import ast

from traceready.analysis import tensor_methods
from traceready.editing.edits import Code, Replace, fix
from traceready.rules import Cause, Facts, Hit, Kind, Traced, rule, syntax

_WHOLE = ast.Add | ast.Sub | ast.Mult | ast.FloorDiv | ast.Mod


@rule(
    Cause.SIZE_SPECIALISED | Cause.SIZE_AS_CONSTANT | Cause.UNSCRIPTABLE,
    names={"div", "floor_divide"},
    remedy="divide sizes with `//`",
)
def size_through_tensor(call: ast.Call, facts: Facts) -> Hit | None:
    """`torch.div` of sizes gives a tensor, and export forgets what that says about a shape."""
    rounding = syntax.string(syntax.keyword(call, "rounding_mode"))
    if not facts.calls(call, "torch.floor_divide") and not (
        facts.calls(call, "torch.div") and rounding
    ):
        return None
    values = [facts.value(given) for given in call.args]
    if len(values) != 2 or values[0].kind is not Kind.INT or values[0].traced is not Traced.INPUT:
        return None
    if values[1].kind not in (Kind.INT, Kind.UNKNOWN) or values[1].may_be_tensor:
        return None

    def carrier(_inner: ast.AST, parent: ast.AST) -> ast.AST | None:
        is_whole = isinstance(parent, ast.BinOp) and isinstance(parent.op, _WHOLE)
        return parent if is_whole or isinstance(parent, ast.Tuple) else None

    message = "this size passes through a tensor, so export cannot follow it"
    if any(_needs_a_tensor(end, facts) for end in facts.uses.ends(call, carrier)):
        return Hit(call, message)
    quotient = Code("a // b", a=call.args[0], b=call.args[1])
    assumption = "both numbers are ints that are not negative, and the result serves as an int"
    return Hit(call, message, fix(Replace(call, quotient), assuming=assumption))


def _needs_a_tensor(value: ast.AST, facts: Facts) -> bool:
    use = facts.parent(value)
    if isinstance(use, ast.Call) and facts.dotted(use.func).startswith("torch."):
        return value in use.args[:1] and facts.called_name(use) in tensor_methods.GIVE_A_TENSOR
    return isinstance(use, ast.Attribute | ast.Return)

import ast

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
    if any(
        isinstance(facts.parent(end), ast.Attribute | ast.Return)
        for end in facts.uses.ends(call, carrier)
    ):
        return Hit(call, message)
    quotient = Code("a // b", a=call.args[0], b=call.args[1])
    assumption = "both numbers are ints that are not negative, and the result serves as an int"
    return Hit(call, message, fix(Replace(call, quotient), assuming=assumption))

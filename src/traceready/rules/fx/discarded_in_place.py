import ast

from traceready.analysis import vocabulary
from traceready.editing.edits import Code, Replace, fix
from traceready.rules import Cause, Facts, Hit, Kind, rule, syntax


@rule(Cause.DEAD_CODE, remedy="assign the result, as in `x = x.clamp_(0, 1)`")
def discarded_in_place(statement: ast.Expr, facts: Facts) -> Hit | None:
    """FX removes an in-place call whose result is not used, as dead code."""
    call = statement.value
    if not isinstance(call, ast.Call) or not vocabulary.is_in_place(facts.uses.operation(call)):
        return None
    changed: ast.expr = call
    while isinstance(changed, ast.Call) and vocabulary.is_in_place(facts.uses.operation(changed)):
        if facts.dotted(changed.func) and not changed.args:
            return None
        owner = syntax.method_call(changed, syntax.last_name(changed.func))
        changed = changed.args[0] if facts.dotted(changed.func) or not owner else owner
    value = facts.value(changed)
    if not value.traced or value.kind not in (Kind.TENSOR, Kind.UNKNOWN):
        return None
    if ".data" in facts.text(changed) or syntax.method_call(call, "requires_grad_"):
        return None
    new = Code("_keep(call)", call=call)
    if type(changed) is ast.Name and value.is_tensor and _is_read_next(changed, statement, facts):
        new = Code("x = call", x=changed, call=call)
    return Hit(call, "FX removes this change as dead code", fix(Replace(statement, new)))


def _is_read_next(name: ast.Name, statement: ast.stmt, facts: Facts) -> bool:
    """Whether the tensor is this function's own and is returned, which keeps the change alive."""
    source = facts.definitions.assigned(name)
    is_own = isinstance(source, ast.BinOp) or (
        isinstance(source, ast.Call) and facts.uses.operation(source) not in vocabulary.ALIASING
    )
    block = facts.function.block(statement)
    last = block[-1]
    returned = isinstance(last, ast.Return) and name.id in syntax.names_in(last)
    return is_own and returned and facts.definitions.unchanged(name, statement, last)

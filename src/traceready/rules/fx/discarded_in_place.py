import ast

from traceready.analysis import tensor_methods, vocabulary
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
    gives_itself = value.is_tensor or facts.called_name(call) in tensor_methods.GIVE_A_TENSOR
    if type(changed) is ast.Name and gives_itself and _is_read_next(changed, statement, facts):
        new = Code("x = call", x=changed, call=call)
    return Hit(call, "FX removes this change as dead code", fix(Replace(statement, new)))


def _is_read_next(name: ast.Name, statement: ast.stmt, facts: Facts) -> bool:
    """Whether only later code sees the tensor, and under this name, so that it can be rebound."""
    function, bindings = facts.function, facts.definitions.reaching(name)
    source = facts.definitions.assigned(name)
    is_own = isinstance(source, ast.BinOp) or (
        isinstance(source, ast.Call) and facts.uses.operation(source) not in vocabulary.ALIASING
    )
    if not is_own or function.inner or not isinstance(bindings[0], ast.Name):
        return False
    reads = [read for read in facts.definitions.readers(bindings[0]) if read is not name]
    earlier = [read for read in reads if syntax.position(read) < syntax.position(statement)]
    is_shared = any(
        facts.uses.carries_memory(read, facts.parent(read) or read) or not facts.uses.is_read(read)
        for read in earlier
    )
    return len(earlier) < len(reads) and not is_shared

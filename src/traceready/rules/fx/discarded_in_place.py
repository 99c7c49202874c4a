import ast

from traceready.analysis import tensor_methods, vocabulary
from traceready.editing.edits import Code, Replace, fix
from traceready.rules import Cause, Facts, Hit, Kind, rule, syntax

_MESSAGE = "FX removes this change as dead code"
_METHODS = {ast.Add: "add_", ast.Sub: "sub_", ast.Mult: "mul_", ast.Div: "div_"}


@rule(Cause.DEAD_CODE, remedy="assign the result, as in `x = x.clamp_(0, 1)`")
def discarded_in_place(statement: ast.Expr | ast.AugAssign, facts: Facts) -> Hit | None:
    """FX removes an in-place call whose result is not used, as dead code."""
    if isinstance(statement, ast.AugAssign):
        return _seen_under_another_name(statement, facts)
    call = statement.value
    if not isinstance(call, ast.Call):
        return None
    if not vocabulary.is_in_place(facts.uses.operation(call)):
        keep = fix(Replace(statement, Code("_keep(call)", call=call)))
        return Hit(call, _MESSAGE, keep) if _is_in_place_by_option(call, facts) else None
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
    return Hit(call, _MESSAGE, fix(Replace(statement, new)))


def _is_in_place_by_option(call: ast.Call, facts: Facts) -> bool:
    """As `F.relu(x, inplace=True)`, or a call of a layer that was built with that option."""
    if facts.dotted(call.func).startswith("torch."):
        changed = syntax.keyword(call, "out") or next(iter(call.args), None)
        return bool(changed and facts.uses.is_written(changed) and facts.value(changed).traced)
    built = (store.value for store in facts.stores(call.func))
    flags = (syntax.keyword(one, "inplace") for one in built if isinstance(one, ast.Call))
    is_flagged = any(getattr(flag, "value", None) is True for flag in flags)
    return is_flagged and bool(vocabulary.layer_name(facts.value(call.func).cls))


def _seen_under_another_name(statement: ast.AugAssign, facts: Facts) -> Hit | None:
    """FX records `x += y` as `x = x + y`, which other names for that memory do not follow."""
    name = statement.target
    if not isinstance(name, ast.Name) or not _has_a_live_alias(name, statement, facts):
        return None
    value, method = facts.value(name), _METHODS.get(type(statement.op))
    if not value.traced or not value.may_be_tensor:
        return None
    new = Code(f"_keep(x.{method}(change))", x=name, change=statement.value)
    doubt = None if value.is_tensor else f"`{name.id}` is a tensor"
    change = fix(Replace(statement, new), assuming=doubt) if method else None
    return Hit(statement, "FX makes a new tensor here, so its other names miss the change", change)


def _has_a_live_alias(name: ast.Name, statement: ast.stmt, facts: Facts) -> bool:
    """Whether the values of this tensor are read afterwards, under another local name."""
    function, uses = facts.function, facts.uses
    bindings = [b for b in facts.definitions.reaching(name) if isinstance(b, ast.Name | ast.arg)]
    origins: list[ast.AST] = [r for b in bindings for r in facts.definitions.readers(b)]
    for value in filter(None, map(function.assigned_value, bindings)):
        for part in ast.walk(value):
            if isinstance(part, ast.Name) and name in uses.ends(part, uses.carries_memory):
                owners = (
                    b for b in facts.definitions.reaching(part) if isinstance(b, ast.Name | ast.arg)
                )
                origins += (read for b in owners for read in facts.definitions.readers(b))
    return any(
        syntax.position(end) > syntax.end_position(statement)
        and not uses.is_metadata(end)
        and not function.are_alternatives(statement, end)
        for origin in origins
        if origin is not name
        and not (
            syntax.is_name(origin, name.id) and syntax.position(origin) > syntax.position(name)
        )
        for end in uses.ends(origin, uses.carries_memory)
    )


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

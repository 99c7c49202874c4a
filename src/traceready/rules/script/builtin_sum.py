import ast

from traceready.editing.edits import Code, Replace, fix
from traceready.rules import Cause, Facts, Hit, Kind, rule


@rule(Cause.UNSCRIPTABLE, names={"sum"}, remedy="add the tensors in a loop")
def builtin_sum(call: ast.Call, facts: Facts) -> Hit | None:
    """TorchScript's `sum` takes no list of tensors."""
    terms = facts.cast_of(call, "builtins.sum")
    if not terms or (value := facts.value(terms)).kind not in (Kind.LIST, Kind.SEQUENCE):
        return None
    if not value.item().may_be_tensor:
        return None
    return Hit(call, "TorchScript cannot `sum()` tensors", fix(Replace(call.func, Code("_sum"))))

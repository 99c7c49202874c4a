import ast

from traceready.analysis import vocabulary
from traceready.editing.edits import ChangeCall, fix
from traceready.rules import Cause, Facts, Hit, rule, syntax

_METHODS = vocabulary.words("expand new_zeros new_ones new_empty")


@rule(
    Cause.PROXY, names=vocabulary.SIZED_FACTORIES | _METHODS, remedy="pass the sizes as one tuple"
)
def loose_sizes(call: ast.Call, facts: Facts) -> Hit | None:
    """torch mistakes a traced first size for the whole shape, and refuses the others."""
    if len(call.args) < 2 or any(isinstance(given, ast.Starred) for given in call.args):
        return None
    if not facts.value(call.args[0]).is_proxy or not facts.uses.operation(call):
        return None
    if any(facts.value(given).is_tensor for given in call.args):
        return None  # TorchScript takes a tensor for an int only among loose sizes.
    if owner := syntax.method_call(call, *_METHODS):
        if facts.value(owner).traced:
            return None
    elif not facts.dotted(call.func):
        return None
    message = "FX cannot pass a traced size first among loose sizes"
    return Hit(call, message, fix(ChangeCall(call, group=True)))

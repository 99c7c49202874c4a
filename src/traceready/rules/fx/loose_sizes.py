import ast

from traceready.analysis import syntax
from traceready.analysis import vocabulary as torch_words
from traceready.analysis.facts import Facts
from traceready.editing.edits import ChangeCall, fix
from traceready.rules.registry import Hit, rule
from traceready.targets import FX

_METHODS = torch_words.words("expand new_zeros new_ones new_empty")


@rule(
    "loose-sizes",
    on=ast.Call,
    names=torch_words.SIZED_FACTORIES | _METHODS,
    breaks={FX},
    remedy="pass the sizes as one tuple",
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

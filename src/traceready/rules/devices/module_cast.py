import ast

from traceready.editing.edits import Code, Replace, call_of, fix
from traceready.rules import Cause, Facts, Hit, Kind, rule, syntax

_DTYPES = {"float": "float32", "double": "float64", "half": "float16", "bfloat16": "bfloat16"}


@rule(
    Cause.MODULE_CAST | Cause.UNSCRIPTABLE,
    names={"to", *_DTYPES},
    remedy="cast or move the module once, outside `forward`",
)
def module_cast(call: ast.Call, facts: Facts) -> Hit | None:
    """Export cannot cast or move a module, even to the dtype and device that it has."""
    module = syntax.method_call(call, "to", *_DTYPES)
    if not module or facts.value(module).kind is not Kind.MODULE or facts.callee(call):
        return None
    message = "export cannot cast or move a module"
    if syntax.unpacks(call):
        return Hit(call, message)
    dtype = _DTYPES.get(facts.called_name(call))
    given = [Code(f"torch.{dtype}")] if dtype else call.args
    new = call_of(Code("_cast"), [module, *given], syntax.keywords(call))
    assumption = "the module has no complex weights" if dtype else None
    return Hit(call, message, fix(Replace(call, new), assuming=assumption, cures=Cause.MODULE_CAST))

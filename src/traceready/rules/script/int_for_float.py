import ast

from traceready.editing.edits import Code, Replace, fix
from traceready.rules import Cause, Facts, Hit, Kind, rule, syntax

_FLOAT_PARAMETERS = {
    "interpolate": (2, "scale_factor"),
    "upsample": (2, "scale_factor"),
    "normalize": (1, "p"),
    "pad": (3, "value"),
    "dropout": (1, "p"),
    "dropout2d": (1, "p"),
    "leaky_relu": (1, "negative_slope"),
    "elu": (1, "alpha"),
}


@rule(Cause.UNSCRIPTABLE, names=_FLOAT_PARAMETERS, remedy="pass a float")
def int_for_float(call: ast.Call, facts: Facts) -> Hit | None:
    """TorchScript does not accept an int where a function of torch declares a float."""
    library, _, name = facts.dotted(call.func).rpartition(".")
    if library != "torch.nn.functional" or syntax.unpacks(call):
        return None
    at, parameter = _FLOAT_PARAMETERS[name]
    given = syntax.argument(call, at, parameter)
    value = facts.value(given) if given else None
    if not given or not value or value.kind is not Kind.INT or value.traced or value.optional:
        return None
    number = syntax.number(given)
    new = Code("float(n)", n=given) if number is None else Code("n", n=float(number))
    may_be_pair = value.presumed and parameter == "scale_factor"
    may_be_none = value.presumed and parameter == "value"
    doubt = "it is always one number" if may_be_pair or may_be_none else None
    change = fix(Replace(given, new), assuming=doubt)
    return Hit(given, f"TorchScript needs a float for `{parameter}`", change)

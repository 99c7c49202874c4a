import ast

from traceready.analysis.uses import through
from traceready.editing.edits import ChangeCall, Code, Fix, Replace, fix
from traceready.rules import NUMBERS, SEQUENCES, Cause, Facts, Hit, Kind, Where, rule, syntax
from traceready.rules.shared.numpy_scalars import ALIKE, only_scales_tensors, root_doubt, zero_doubt

_IN_MATH = {"sqrt", "log", "log2", "log10", "exp", "cos", "sin"}
_SCALARS = _IN_MATH | {"prod", "product", "sum", "power", "ceil", "floor", "round", "abs"}


@rule(
    Cause.PROXY | Cause.UNSCRIPTABLE,
    names=_SCALARS,
    remedy="make it a Python number with `.item()`, or compute it with `math`",
    where=Where.FORWARD | Where.CONSTRUCTOR,
)
def numpy_number(call: ast.Call, facts: Facts) -> Hit | None:
    """A numpy scalar looks like a number, but FX cannot write one into a graph."""
    library, _, name = facts.dotted(call.func).partition(".")
    if library != "numpy" or not call.args or call.keywords or facts.value(call).traced:
        return None
    if not _is_scalar(call, name, facts):
        return None
    if facts.function.name == "__init__":
        return _kept(call, facts)
    parent = facts.parent(call)
    is_cast = facts.cast_of(parent, "builtins.int", "builtins.float")
    if name in ("floor", "ceil") and facts.cast_of(parent, "builtins.int"):
        change = fix(ChangeCall(call, Code(f"math.{name}")))
        return Hit(call, "TorchScript cannot call numpy", change, Cause.UNSCRIPTABLE)
    if syntax.last_name(parent or call) == "item" or (is_cast and name not in _IN_MATH):
        return None
    names = (part for part in ast.walk(call.args[0]) if isinstance(part, ast.Name | ast.Attribute))
    may_be_array = any(v.kind is Kind.FLOAT and v.presumed for v in map(facts.value, names))
    alike = only_scales_tensors(call, facts) and not may_be_array
    if name == "sqrt":  # Correctly rounded in both libraries, unlike the others.
        doubt = root_doubt(call, facts) if alike else ALIKE
        change = fix(ChangeCall(call, Code("math.sqrt")), assuming=doubt)
        return Hit(
            call,
            "a graph cannot hold this numpy scalar",
            change,
            Cause.UNSCRIPTABLE if is_cast else None,
        )
    if is_cast or not (alike or facts.uses.must_be_int(call)):
        return None
    return Hit(
        call, "FX cannot hold this numpy scalar", _item(call, zero_doubt(call, facts)), Cause.PROXY
    )


def _is_scalar(call: ast.Call, name: str, facts: Facts) -> bool:
    values = [facts.value(given) for given in call.args]
    if name in ("prod", "product", "sum"):
        return len(values) == 1 and not values[0].is_tensor
    return not any(value.kind in (*SEQUENCES, Kind.TENSOR) for value in values) and all(
        value.kind in NUMBERS or _is_setting(given, facts)
        for value, given in zip(values, call.args, strict=True)
    )


def _is_setting(node: ast.expr, facts: Facts) -> bool:
    """Whether this is arithmetic on names whose kind nothing shows, as sizes often are."""
    parts = (part for part in ast.walk(node) if isinstance(part, ast.Name | ast.Attribute))
    return not any(facts.value(part).kind is Kind.NUMPY for part in parts)


def _kept(call: ast.Call, facts: Facts) -> Hit | None:
    """A scalar that the constructor keeps as an attribute, for `forward` to compute with."""
    for end in facts.uses.ends(call, through(ast.BinOp, ast.UnaryOp)):
        name = facts.function.own_attribute(syntax.only_target(facts.parent(end)))
        reads = facts.attribute_reads(name) if name else []
        used = [(f, read) for f, read in reads if f.analysis.runs_in_forward(f.function)]
        if used and isinstance(end, ast.expr):
            is_int = any(f.uses.must_be_int(read) for f, read in used)
            alike = all(only_scales_tensors(read, f) for f, read in used)
            alike &= not any(isinstance(f.parent(read), ast.Attribute) for f, read in reads)
            sure = is_int or all(facts.value(given).kind in NUMBERS for given in call.args)
            if not sure and not alike:
                return None
            zeros = (zero_doubt(read, f) for f, read in reads)
            doubt = next(filter(None, zeros), None) if sure and alike else ALIKE
            message = f"`self.{name}` is a numpy scalar, which a graph cannot hold"
            return Hit(end, message, _item(end, doubt), None if is_int else Cause.PROXY)
    return None


def _item(node: ast.expr, assumption: str | None) -> Fix:
    return fix(Replace(node, Code("number.item()", number=node)), assuming=assumption)

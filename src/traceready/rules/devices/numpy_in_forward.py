import ast

from traceready.editing.edits import ChangeCall, Code, Edit, Fix, Replace, call_of, fix
from traceready.rules import Cause, Facts, Hit, Kind, Traced, rule, syntax
from traceready.rules.shared import arithmetic, numpy_scalars
from traceready.rules.shared.output import is_logging
from traceready.rules.shared.round_trips import TO_TENSOR, kept_in_torch

_ROUNDINGS = ("numpy.floor", "numpy.ceil", "numpy.round")
_ON_CONSTANTS = (*_ROUNDINGS, "numpy.prod", "numpy.log", "numpy.linspace")


@rule(
    Cause.NUMPY | Cause.SIZE_AS_CONSTANT, remedy="compute it with torch, or once in the constructor"
)
def numpy_in_forward(call: ast.Call, facts: Facts) -> Hit | None:
    """No capture sees into numpy, so its results are those of the example."""
    dotted = facts.dotted(call.func)
    given = [syntax.method_call(call, "numpy") or call] if not dotted else call.args
    if given == [call] or (dotted and not dotted.startswith("numpy.")) or ".random." in dotted:
        return None
    values = [facts.value(argument) for argument in given]
    if not any(v.traced is Traced.INPUT and v.kind is not Kind.NUMPY for v in values):
        return None
    if is_logging(facts.function.statement(call), facts) or _has_own_rule(call, dotted, facts):
        return None
    change = _product(call, facts) if dotted == "numpy.prod" else _in_torch(call, dotted, facts)
    change = change if dotted else kept_in_torch(call, facts)
    of_sizes = dotted in _ON_CONSTANTS and any(v.is_size or v.kind is Kind.SHAPE for v in values)
    causes = None if of_sizes else Cause.NUMPY
    return Hit(call, "numpy computes this once, for the example", change, causes)


def _has_own_rule(call: ast.Call, dotted: str, facts: Facts) -> bool:
    is_cast = dotted in _ROUNDINGS and facts.cast_of(facts.parent(call), "builtins.int")
    is_handled = bool(is_cast or dotted == "numpy.sqrt")
    return is_handled and bool(arithmetic.follows_size(call.args[0], facts))


def _product(call: ast.Call, facts: Facts) -> Fix | None:
    shape = syntax.only_argument(call)
    if not shape or facts.value(shape).kind is not Kind.SHAPE:
        return None
    as_int = facts.uses.must_be_int(call) or facts.cast_of(facts.parent(call), "builtins.int")
    alike = as_int or numpy_scalars.only_scales_tensors(call, facts)
    doubt = numpy_scalars.zero_doubt(call, facts) if alike else numpy_scalars.ALIKE
    return arithmetic.symbolic(call, facts, ChangeCall(call, Code("_size_prod")), assuming=doubt)


def _in_torch(call: ast.Call, dotted: str, facts: Facts) -> Fix | None:
    """The same factory of torch, where the array is only scaled and then made a tensor."""
    name = dotted.removeprefix("numpy.")
    if name not in ("arange", "linspace", "zeros", "ones", "eye") or call.keywords:
        return None
    computed = []

    def carrier(inner: ast.AST, parent: ast.AST) -> ast.AST | None:
        if isinstance(parent, ast.BinOp):
            other = parent.left if inner is parent.right else parent.right
            computed.append(parent)
            return None if facts.value(other).kind is Kind.NUMPY else parent
        return None

    edits: list[Edit] = []
    casts = []
    inside: ast.Call | None = None
    for end in facts.uses.ends(call, carrier):
        conversion = facts.parent(end)
        if not facts.calls(conversion, *TO_TENSOR):
            return None
        options = syntax.keywords(conversion)
        if conversion.args != [end] or options.keys() - {"dtype", "device"}:
            return None
        cast = syntax.last_name(facts.parent(conversion) or conversion)
        casts.append("float" if "dtype" in options else cast)
        if any(
            syntax.contains(conversion, part) for part in computed if syntax.contains(part, call)
        ):
            inside = conversion  # Its fix would overlap that of the call.
        elif end is not call:
            edits.append(Replace(conversion, _converted(conversion.args[0], conversion)))
    is_cast = {*casts} <= {"float", "double", "half", "type_as"}
    if name == "arange" and computed and not is_cast:
        return None
    whole = name == "arange" and not is_cast
    add: dict[str, Code | ast.expr] = {} if whole else {"dtype": Code("torch.float64")}
    direct = facts.parent(call)
    if isinstance(direct, ast.Call):
        built = call_of(Code(f"torch.{name}"), call.args, add)
        edits.append(Replace(direct, _converted(built, direct)))
    else:
        edits += [Replace(inside.func, Code("torch.as_tensor"))] if inside else []
        edits.append(ChangeCall(call, Code(f"torch.{name}"), add=add))
    return fix(*edits, assuming="torch rounds as numpy does")


def _converted(tensor: Code | ast.expr, conversion: ast.Call) -> Code | ast.expr:
    options = syntax.keywords(conversion)
    return call_of(Code("x.to", x=tensor), [], options) if options else tensor

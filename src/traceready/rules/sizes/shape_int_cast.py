import ast

from traceready.editing.edits import Code, Replace
from traceready.rules import Cause, Facts, Hit, Traced, Where, rule, syntax
from traceready.rules.shared import arithmetic

_ROUNDINGS = {
    "builtins.int": "int",
    "math.trunc": "int",
    "math.floor": "floor",
    "math.ceil": "ceil",
    "builtins.round": "round",
}
_INSIDE_INT = {**_ROUNDINGS, "numpy.floor": "floor", "numpy.ceil": "ceil", "numpy.round": "round"}
_IN_ONNX = "the result is not within float32 rounding of a whole number, which matters in ONNX"


@rule(
    Cause.SIZE_CAST | Cause.PROXY | Cause.UNRECORDED,
    names={"int", "trunc", "floor", "ceil", "round"},
    remedy="compute the size with `//` on ints",
    where=Where.FORWARD | Where.UNCALLED,
    always=True,
)
def shape_int_cast(call: ast.Call, facts: Facts) -> Hit | None:
    """`int()`, `math.ceil` and their kind make a Python int of a size, which freezes it."""
    dotted, inner = facts.dotted(call.func), syntax.only_argument(call)
    if dotted not in _ROUNDINGS or not inner or facts.cast_of(facts.parent(call), "builtins.int"):
        return None
    rounding, needs_number = _ROUNDINGS[dotted], dotted.startswith("builtins.")
    while isinstance(inner, ast.Call) and dotted == "builtins.int":
        found, deeper = _INSIDE_INT.get(facts.dotted(inner.func)), syntax.only_argument(inner)
        if not found or not deeper or rounding != "int":
            break
        rounding, inner = found, deeper
    root = facts.cast_of(inner, "numpy.sqrt")
    traced = arithmetic.follows_size(root or inner, facts)
    if not traced or (traced is Traced.FX and not needs_number) or _is_element(call, facts):
        return None
    if not facts.analysis.runs_in_forward(facts.function) and not facts.uses.is_only_a_size(call):
        return None
    new, assumption = _symbolic(call, inner, rounding, facts)
    change = arithmetic.symbolic(call, facts, Replace(call, new), assuming=assumption)
    causes = arithmetic.causes(traced) if needs_number else Cause.UNRECORDED
    return Hit(call, arithmetic.freezes(call, traced, facts), change, causes)


def _symbolic(
    call: ast.Call, inner: ast.expr, rounding: str, facts: Facts
) -> tuple[Code | ast.expr, str | None]:
    if facts.value(inner).is_int:
        return inner, None
    exact = arithmetic.ratio(inner, facts) if facts.uses.is_pure(inner) else None
    if exact and rounding == "ceil" and exact.rounds_once:
        return arithmetic.ceil_of(exact), None
    if exact and rounding in ("int", "floor"):
        # A float quotient may fall just short of a whole number. A view refuses such a size.
        regrouped = isinstance(inner, ast.BinOp) and isinstance(inner.op, ast.Div)
        if exact.rounds_once or (regrouped and facts.uses.is_only_a_size(call)):
            return arithmetic.floor_of(exact), None
    if arithmetic.is_plain_quotient(inner, facts):
        return Code(f"_size_{rounding}(value)", value=inner), None
    return Code(f"_size_{rounding}(value)", value=arithmetic.in_double(inner, facts)), _IN_ONNX


def _is_element(call: ast.Call, facts: Facts) -> bool:
    """Whether this is the cast in `[int(n) for n in x.shape]`, which has its own rule."""
    parent = facts.parent(call)
    in_loop = isinstance(parent, ast.ListComp | ast.GeneratorExp) and call is parent.elt
    in_loop = in_loop and isinstance(call.args[0], ast.Name)
    return in_loop and facts.value(parent.generators[0].iter).is_proxy  # type: ignore[union-attr]

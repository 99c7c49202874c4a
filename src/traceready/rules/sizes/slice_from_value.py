import ast

from traceready.helpers import IN_EXPORT
from traceready.rules import NUMBERS, Cause, Facts, Hit, rule, syntax
from traceready.rules.shared.graph_forms import respelled_form
from traceready.rules.shared.graph_forms.translation import Translator
from traceready.rules.shared.graph_forms.writing import helper

_IS_INSIDE = "the slice starts at 0 or later, and ends inside the tensor"


@rule(Cause.UNCHECKED_BOUND, remedy="say with `torch._check` that the slice lies inside the tensor")
def slice_from_value(place: ast.Subscript, facts: Facts) -> Hit | None:
    """Export cannot tell the length of a slice that starts at a number from a tensor."""
    if not isinstance(place.ctx, ast.Store):
        return None
    parts = syntax.indices(place)
    spans = [(at, *span) for at, part in enumerate(parts) if (span := _span(part, facts))]
    written = getattr(facts.function.statement(place), "value", place)
    if not spans or facts.value(written).kind in NUMBERS or facts.mentions("torch._check"):
        return None
    axis, start, length = spans[0]
    message = "export cannot tell whether this slice is as long as what is written to it"
    if not all(isinstance(p, ast.Slice) or syntax.number(p) is not None for p in parts[:axis]):
        return Hit(place, message)

    def checked(writer: Translator) -> str:
        size = f"{writer.text(place.value)}.shape[{axis}]"
        return helper("_span", writer.text(start), writer.text(length), size)

    change = respelled_form(
        parts[axis], checked, facts, Cause.UNCHECKED_BOUND, IN_EXPORT, _IS_INSIDE
    )
    return Hit(place, message, change)


def _span(index: ast.expr, facts: Facts) -> tuple[ast.expr, ast.expr] | None:
    """`start` and `n` in `start : start + n`, if `start` comes from a tensor."""
    if not isinstance(index, ast.Slice) or not index.lower or not index.upper or index.step:
        return None
    start, value = index.lower, facts.value(index.lower)
    match facts.expanded(index.upper):
        case ast.BinOp(left, ast.Add(), right) if value.contents or value.is_tensor:
            if syntax.same(left, start) or syntax.same(right, start):
                return start, right if syntax.same(left, start) else left
    return None

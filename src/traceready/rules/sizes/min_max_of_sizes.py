import ast

from traceready.analysis import axes
from traceready.editing.edits import Code, Replace
from traceready.rules import Cause, Facts, Hit, Kind, Traced, rule, syntax
from traceready.rules.shared import arithmetic


@rule(
    Cause.SIZE_MIN_MAX | Cause.PROXY,
    names={"min", "max"},
    remedy="for two ints, the smaller is `(a + b - abs(a - b)) // 2`",
)
def min_max_of_sizes(call: ast.Call, facts: Facts) -> Hit | None:
    """`min` and `max` compare in Python, so a capture keeps the side that won."""
    if not facts.calls(call, "builtins.min", "builtins.max") or call.keywords or not call.args:
        return None
    sizes = call.args
    if len(sizes) == 1 and isinstance(sizes[0], syntax.Display):
        sizes = sizes[0].elts
    values = [facts.value(size) if len(sizes) > 1 else facts.value(size).item() for size in sizes]
    traced = max((value.traced for value in values if value.is_size), default=Traced.NO)
    if not traced or any(value.is_tensor for value in values):
        return None
    if len(sizes) > 1 and all(axes.is_constant(size, facts) for size in sizes):
        traced = Traced.FX
    name, change = facts.called_name(call), None
    loose = len(sizes) > 1 and not any(isinstance(size, ast.Starred) for size in sizes)
    loose = loose and not any(value.defies(Kind.INT) for value in values)
    if loose and all(value.kind in (Kind.INT, Kind.NUMBER, Kind.UNKNOWN) for value in values):
        new = Code("size", size=sizes[0])
        for size in sizes[1:]:
            new = Code(f"_size_{name}(a, b)", a=new, b=size)
        are_ints = all(value.is_int for value in values) or facts.uses.must_be_int(call)
        doubt = None if are_ints else "every argument is an int"
        change = arithmetic.symbolic(call, facts, Replace(call, new), assuming=doubt)
    message = f"`{name}()` keeps the size that won for the example"
    return Hit(call, message, change, arithmetic.causes(traced))

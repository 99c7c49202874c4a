import ast

from traceready.analysis import syntax
from traceready.analysis.facts import Facts
from traceready.analysis.values import Kind
from traceready.editing.edits import Code, Fix, Replace, fix
from traceready.rules.registry import Hit, rule
from traceready.targets import FX

_LOOPS = ast.For | ast.ListComp | ast.GeneratorExp | ast.Call


@rule(
    "traced-iteration",
    on=(ast.For, ast.ListComp, ast.GeneratorExp, ast.Call),
    breaks={FX},
    remedy="unpack the parts into names first, as in `q, k, v = x.chunk(3)`",
)
def traced_iteration(loop: _LOOPS, facts: Facts) -> Hit | None:
    """FX does not know how many parts `chunk` or `split` gives, so it cannot loop over them."""
    if isinstance(loop, ast.Call):
        if len(loop.args) != 2 or not syntax.is_name(loop.func, "map"):
            return None
        parts = loop.args[1]
    else:
        parts = loop.iter if isinstance(loop, ast.For) else loop.generators[0].iter
    value = facts.value(parts)
    if value.kind is not Kind.TUPLE or not value.is_proxy:
        return None
    return Hit(parts, "FX cannot loop over a traced tuple", _unpacked(loop, parts, facts))


def _unpacked(loop: _LOOPS, parts: ast.expr, facts: Facts) -> Fix | None:
    """Where the results are unpacked into names, those say how many parts there are."""
    statement = facts.parent(loop)
    names = syntax.only_target(statement)
    if not isinstance(statement, ast.Assign) or not isinstance(names, syntax.Display):
        return None
    if not all(isinstance(name, ast.Name) for name in names.elts):
        return None
    match loop:
        case ast.ListComp(element, [clause]) | ast.GeneratorExp(element, [clause]) if (
            not clause.ifs
        ):
            each = Code("[a for b in [names]]", a=element, b=clause.target, names=names.elts)
        case ast.Call(args=[ast.Lambda(ast.arguments(args=[only], defaults=[]), element), _]):
            each = Code("[a for b in [names]]", a=element, b=only.arg, names=names.elts)
        case ast.Call(args=[ast.Name() | ast.Attribute() as element, _]):
            part = facts.fresh_name("part")
            each = Code("[f(b) for b in [names]]", f=element, b=part, names=names.elts)
        case _:
            return None
    if syntax.names_in(element) & syntax.names_in(names):
        return None
    new = [Code("names = value", names=names, value=value) for value in (parts, each)]
    return fix(Replace(statement, new))

import ast

from traceready.editing.edits import Code, Fix, Insert, Replace, fix
from traceready.rules import Cause, Facts, Hit, Kind, rule, syntax
from traceready.rules.shared.shapes import copied_shape

_LOOPS = ast.For | ast.ListComp | ast.GeneratorExp | ast.Call


@rule(
    Cause.PROXY | Cause.UNSCRIPTABLE,
    remedy="unpack the parts into names first, as in `q, k, v = x.chunk(3)`",
)
def traced_iteration(loop: _LOOPS, facts: Facts) -> Hit | None:
    """FX does not know how many parts a shape or a `chunk` has, so it cannot loop over them."""
    if isinstance(loop, ast.Call):
        if len(loop.args) != 2 or not syntax.is_name(loop.func, "map"):
            return None
        parts = loop.args[1]
    else:
        parts = loop.iter if isinstance(loop, ast.For) else loop.generators[0].iter
    if isinstance(loop, ast.Call) and isinstance(parts, syntax.Display):
        return Hit(
            loop, "TorchScript has no `map`", _unpacked(loop, parts, facts), Cause.UNSCRIPTABLE
        )
    value = facts.value(parts)
    if value.kind not in (Kind.TUPLE, Kind.SHAPE) or not value.is_proxy:
        return None
    if value.kind is Kind.SHAPE and isinstance(loop, ast.expr) and copied_shape(loop, facts):
        return None
    change = _unpacked(loop, parts, facts) or _counted(loop, parts, facts)
    causes = None if isinstance(loop, ast.Call) else Cause.PROXY
    return Hit(parts, "FX cannot loop over a traced tuple", change, causes)


def _unpacked(loop: _LOOPS, parts: ast.expr, facts: Facts) -> Fix | None:
    """Where the results are unpacked into names, those say how many parts there are."""
    statement = facts.parent(loop)
    names = syntax.only_target(statement)
    if not isinstance(statement, ast.Assign) or not isinstance(names, syntax.Display):
        return None
    if not all(isinstance(name, ast.Name) for name in names.elts):
        return None
    match loop:
        case ast.Call(
            args=[ast.Name() | ast.Attribute() as function, ast.Tuple(given) | ast.List(given)]
        ) if len(given) == len(names.elts) and all(isinstance(one, ast.Name) for one in given):
            holes = {f"call_{at}": Code("f(a)", f=function, a=one) for at, one in enumerate(given)}
            return fix(
                Replace(
                    statement,
                    Code(
                        f"names = {', '.join(holes)}" + "," * (len(given) == 1),
                        names=names,
                        **holes,
                    ),
                )
            )
        case ast.ListComp(element, [one]) | ast.GeneratorExp(element, [one]) if not one.ifs:
            each = Code("[a for b in [names]]", a=element, b=one.target, names=names.elts)
        case ast.Call(args=[ast.Lambda(ast.arguments(args=[only], defaults=[]), element), _]):
            each = Code("[a for b in [names]]", a=element, b=only.arg, names=names.elts)
        case ast.Call(args=[ast.Name() | ast.Attribute() as element, _]):
            part = facts.fresh_name("part")
            each = Code("[f(b) for b in [names]]", f=element, b=part, names=names.elts)
        case _:
            return None
    lambdas = (one for one in facts.function.index.of(ast.Lambda) if not syntax.contains(loop, one))
    if syntax.names_in(element, *lambdas) & syntax.names_in(names) or facts.is_in_try(loop):
        return None  # The names would hold the bare parts while that code runs.
    if any(map(facts.uses.closure_reads, syntax.names_in(names))):
        return None
    values: list[Code | ast.expr] = [each] if syntax.same(parts, names) else [parts, each]
    new = [Code("names = value", names=names, value=value) for value in values]
    return fix(Replace(statement, new))


def _counted(loop: _LOOPS, parts: ast.expr, facts: Facts) -> Fix | None:
    """Index the parts, where the code says how many it expects."""
    if isinstance(parts, ast.Subscript) and facts.uses.is_pure(parts):
        sizes = [Code("shape[axis]", shape=parts.value, axis=axis) for axis in _axes(parts.slice)]
        edit = Replace(parts, Code("[sizes]", sizes=sizes))
        return fix(edit, assuming="the tensor has these axes") if sizes else None
    chunk = facts.definitions.assigned(parts) or parts
    if not isinstance(chunk, ast.Call) or facts.uses.operation(chunk) != "chunk":
        return None
    count = syntax.argument(chunk, int(bool(facts.dotted(chunk.func))), "chunks")
    is_fixed = count and not facts.value(count).traced
    if not count or not is_fixed or not facts.definitions.unchanged(count, chunk, parts):
        return None
    name, index = syntax.last_name(parts) or facts.fresh_name("parts"), facts.fresh_name("index")
    listed = Replace(parts, Code("[name[i] for i in range(n)]", name=name, i=index, n=count))
    assumption = "`chunk` gives as many parts as it is asked for"
    if chunk is not parts:
        return fix(listed, assuming=assumption)
    statement = facts.function.statement(loop)
    around = (outer for outer in facts.function.ancestors(loop) if not isinstance(outer, ast.stmt))
    is_plain = isinstance(statement, ast.Assign | ast.Return | ast.For) and all(
        isinstance(outer, ast.Call | ast.BinOp | ast.Attribute | ast.keyword) for outer in around
    )
    if not is_plain or not facts.uses.is_pure(chunk):
        return None
    named = Insert(statement, [Code("name = chunk", name=name, chunk=chunk)])
    return fix(named, listed, assuming=assumption, claims=[f"{facts.function.key}.{name}"])


def _axes(index: ast.expr) -> range:
    """The axes in a slice such as `-2:` or `1:3`; none if their number depends on the rank."""
    if not isinstance(index, ast.Slice) or index.step:
        return range(0)
    start = syntax.number(index.lower) if index.lower else 0
    stop = syntax.number(index.upper) if index.upper else 0
    if not isinstance(start, int) or not isinstance(stop, int) or start < 0 < stop:
        return range(0)
    return range(start, stop)

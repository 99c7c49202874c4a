import ast

from traceready.analysis.uses import through
from traceready.editing.edits import Code, Fix, Replace, first_helpful, fix
from traceready.rules import NUMBERS, Cause, Facts, Hit, Traced, rule, syntax
from traceready.rules.shared.graph_forms import graph_form
from traceready.rules.shared.output import is_logging

_MESSAGE = "this takes a value out of the graph, which keeps the example's"
_CASTS = ("builtins.int", "builtins.float")


@rule(
    Cause.TENSOR_TO_NUMBER | Cause.PROXY | Cause.UNRECORDED,
    names={
        "item",
        "tolist",
        "int",
        "float",
        "range",
        "tensor",
        "exp",
        "log",
        "sqrt",
        "ceil",
        "floor",
    },
    remedy="keep the value as a 0-dim tensor",
)
def tensor_to_number(call: ast.Call, facts: Facts) -> Hit | None:
    """`.item()` takes a value out of the graph, so a trace keeps the example's."""
    if _takes_numbers_from_tensors(call, facts):
        return Hit(call, _MESSAGE, _as_count(call, facts))
    tensor = _tensor_read(call, facts)
    if not tensor or facts.cast_of(facts.parent(call), *_CASTS):
        return None
    value = facts.value(tensor)
    if value.traced is not Traced.INPUT or not _is_computed_with(call, facts):
        return None
    causes = None if facts.calls(call, *_CASTS) else Cause.TENSOR_TO_NUMBER
    if facts.calls(facts.uses.consumer(call), "builtins.min", "builtins.max", "builtins.range"):
        causes = None  # FX records `item`, but these need its result.
    elif syntax.method_call(call, "item") and _only_scales(call, facts):
        causes = Cause.UNRECORDED  # Export keeps such a number symbolic.
    return Hit(
        call, _MESSAGE, first_helpful(_as_count(call, facts), _kept(call, tensor, facts)), causes
    )


def _as_count(call: ast.Call, facts: Facts) -> Fix | None:
    """Where the number says how many turns a loop makes, a graph form of that loop."""
    for end in facts.uses.ends(call, through(ast.BinOp)):
        source = end if facts.calls(end, "builtins.range") else facts.uses.consumer(end)
        if facts.calls(source, "builtins.range") and isinstance(
            loop := facts.parent(source), ast.For
        ):
            return graph_form(loop, facts, Cause.TENSOR_TO_NUMBER)
    return None


def _takes_numbers_from_tensors(call: ast.Call, facts: Facts) -> bool:
    """As `range(t)`, `math.exp(t)` and `torch.tensor([a, b])` do."""
    dotted, given = facts.dotted(call.func), call.args
    if dotted == "torch.tensor":
        given = given[0].elts if given and isinstance(given[0], syntax.Display) else []
    elif not dotted.startswith(("math.", "builtins.range")):
        return False
    values = map(facts.value, given)
    return any(v.is_tensor and v.traced is Traced.INPUT and not v.presumed for v in values)


def _tensor_read(call: ast.Call, facts: Facts) -> ast.expr | None:
    inner = facts.cast_of(call, *_CASTS) or call
    tensor = syntax.method_call(inner, "item", "tolist") or inner
    value = facts.value(tensor)
    is_tensor = value.is_tensor or (tensor is not inner and value.may_be_tensor)
    return tensor if tensor is not call and is_tensor else None


def _is_computed_with(call: ast.Call, facts: Facts) -> bool:
    """False for a value that is only logged or tested, since those have their own rules."""
    for end in facts.uses.ends(call, through(ast.BinOp, ast.UnaryOp, ast.Tuple, ast.List)):
        statement = facts.function.statement(end)
        test = getattr(statement, "test", None)
        if not is_logging(statement, facts) and not (test and syntax.contains(test, end)):
            return True
    return False


def _kept(call: ast.Call, tensor: ast.expr, facts: Facts) -> Fix | None:
    if "tolist" in facts.text(call) or not facts.value(tensor).is_tensor:
        return None
    if facts.calls(call, "builtins.float") or not facts.uses.must_be_int(call, everywhere=True):
        if facts.calls(call, "builtins.int") or not _only_scales(call, facts):
            return None
        assumption = "the tensor has no axes, and its own precision is enough"
        return fix(Replace(call, Code("x.detach()", x=tensor)), assuming=assumption)
    new = Code("x.long()", x=tensor) if facts.calls(call, "builtins.int") else tensor
    return fix(Replace(call, new), assuming="the tensor has no axes")


def _only_scales(call: ast.Call, facts: Facts) -> bool:
    """Whether each use of the number is arithmetic that gives a tensor."""

    def carrier(_inner: ast.AST, parent: ast.AST) -> ast.AST | None:
        is_operator = isinstance(parent, ast.BinOp | ast.UnaryOp)
        return parent if is_operator and facts.value(parent).kind in NUMBERS else None

    uses = [facts.parent(end) for end in facts.uses.ends(call, carrier)]
    return bool(uses) and all(
        isinstance(use, ast.BinOp) and facts.value(use).traced for use in uses
    )

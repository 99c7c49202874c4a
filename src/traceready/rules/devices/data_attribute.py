import ast

from traceready.analysis import vocabulary
from traceready.editing.edits import Code, Fix, Replace, call_of, fix
from traceready.rules import NUMBERS, Cause, Facts, Hit, Kind, Traced, rule, syntax

_KEEPS_NO_HOLD = ("new", "new_zeros", "new_ones", "new_empty", "new_full", "new_tensor")
_PLAIN = (*NUMBERS, Kind.BOOL, Kind.NONE, Kind.STR)
_READ = Cause.DATA_ATTRIBUTE | Cause.UNRECORDED


@rule(
    _READ | Cause.DATA_ASSIGNMENT | Cause.PROXY | Cause.UNSCRIPTABLE,
    names={"data"},
    remedy="read through `.detach()`; change a tensor under `torch.no_grad()`, outside `forward`",
)
def data_attribute(node: ast.Attribute, facts: Facts) -> Hit | None:
    """`.data` leaves the graph, so a trace keeps the example's values."""
    value = facts.value(node.value)
    if not value.traced or value.kind not in (Kind.TENSOR, Kind.UNKNOWN):
        return None
    statement = facts.function.statement(node)
    if not isinstance(node.ctx, ast.Load):
        change = _straight_through(node, statement)
        return Hit(node, "a graph does not record an assignment to `.data`", change)
    target = syntax.only_target(statement)
    if target and syntax.last_name(target) == "data":
        return None  # The assignment is reported.
    if value.defies(Kind.TENSOR):
        return None
    use = facts.parent(node) or node
    is_new = syntax.last_name(use) in _KEEPS_NO_HOLD
    doubt = None if value.is_tensor else "this is a tensor, and not a packed sequence"
    if facts.uses.is_metadata(node) or is_new:
        change = fix(Replace(node, node.value), assuming=doubt)
    elif facts.uses.is_ever_written(node):
        message = "a graph does not record a change through `.data`"
        return Hit(node, message, _out_of_place(node, statement, facts), _READ | Cause.PROXY)
    else:
        if not doubt and _may_be_saved(node, facts) and _may_change_later(node, facts):
            doubt = "no gradient needs the values before they change"
        change = fix(Replace(node, Code("x.detach()", x=node.value)), assuming=doubt)
    causes = _READ if value.traced is Traced.INPUT else Cause.DATA_ATTRIBUTE
    return Hit(node, "`.data` takes this tensor out of the graph", change, causes)


def _may_be_saved(node: ast.Attribute, facts: Facts) -> bool:
    """Whether an operation may keep these very values for `backward`, or may change them."""
    for end in facts.uses.ends(node, facts.uses.carries_memory):
        use = facts.parent(end)
        call = (
            facts.function.call_of(use)
            if isinstance(use, ast.Attribute)
            else facts.uses.consumer(end)
        )
        if isinstance(use, ast.BinOp | ast.AugAssign):
            sides = (use.left, use.right) if isinstance(use, ast.BinOp) else (use.target, use.value)
            is_alone = not any(
                facts.value(s).traced and facts.value(s).kind not in NUMBERS
                for s in sides
                if s is not end
            )
            if is_alone or isinstance(use.op, ast.Add | ast.Sub):
                continue
        elif call and facts.uses.operation(call):
            given = [*call.args, *syntax.keywords(call).values()]
            if not any(facts.value(g).kind not in _PLAIN for g in given if g is not end):
                continue
        elif isinstance(use, ast.Compare | ast.UnaryOp) or facts.uses.is_metadata(end):
            continue
        return True
    return False


def _may_change_later(node: ast.Attribute, facts: Facts) -> bool:
    """Whether the tensor may change in place, which autograd notices only after `.detach()`.

    Only one that this function has computed, and only reads, is out of everyone else's reach.
    """
    source = facts.definitions.assigned(node.value) or node.value
    is_fresh = isinstance(source, ast.BinOp) or (
        isinstance(source, ast.Call)
        and facts.uses.operation(source) not in vocabulary.ALIASING
        and (
            facts.uses.operation(source)
            or vocabulary.layer_name(facts.value(source.func).cls) in vocabulary.SIZED_LAYERS
        )
    )
    ends = facts.uses.ends(source, facts.uses.carries_memory)
    return not is_fresh or not all(
        facts.uses.is_read(end) or _is_only_read_by_a_layer(end, facts) for end in ends
    )


def _is_only_read_by_a_layer(end: ast.AST, facts: Facts) -> bool:
    return bool(facts.uses.consumer(end)) and not facts.may_change(end)


def _straight_through(node: ast.Attribute, statement: ast.stmt) -> Fix | None:
    """Rewrite `x.data = value` so that `x` has the new values and its old gradient."""
    value = getattr(statement, "value", None)
    if not value or syntax.only_target(statement) is not node or type(node.value) is not ast.Name:
        return None
    return _with_values(statement, node.value, Code("value.detach()", value=value))


def _out_of_place(node: ast.Attribute, statement: ast.stmt, facts: Facts) -> Fix | None:
    """`x.data.clamp_(0, 1)`, on a tensor that the function has made."""
    call = statement.value if isinstance(statement, ast.Expr) else None
    if not isinstance(call, ast.Call) or getattr(call.func, "value", None) is not node:
        return None
    if not facts.definitions.assigned(node.value):
        return None
    method = Code("x.detach().clone().NAME", x=node.value, NAME=syntax.last_name(call.func))
    return _with_values(statement, node.value, call_of(method, call.args, syntax.keywords(call)))


def _with_values(statement: ast.stmt, tensor: ast.expr, values: Code) -> Fix:
    new = Code("x = values + (x - x.detach())", x=tensor, values=values)
    assumption = "the tensor is finite, keeps its shape, and is seen under no other name"
    return fix(Replace(statement, new), assuming=assumption)

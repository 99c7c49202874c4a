import ast

from traceready.analysis import vocabulary
from traceready.analysis.scopes import Function
from traceready.rules import Cause, Facts, Hit, Kind, rule, syntax
from traceready.rules.shared.branches import cached_name

_ACCUMULATE = vocabulary.words(
    "add_ sub_ mul_ div_ lerp_ addcmul_ index_add_ scatter_add_ append appendleft extend"
)
_OVERWRITE = vocabulary.words("copy_ index_copy_ scatter_ fill_")
_KEEP_THE_VALUES = vocabulary.words("to cuda cpu type type_as float half double detach contiguous")


@rule(
    Cause.STATE | Cause.STATE_IN_PLACE,
    remedy="take the state as an argument of `forward`, and return the new one",
)
def state_in_forward(node: ast.Attribute, facts: Facts) -> Hit | None:
    """A graph starts every call from the state that the module had when it was captured."""
    function = facts.function
    if not function.own_attribute(node) or not (change := _change(node, facts)):
        return None
    statement = function.statement(node)
    if not _is_carried_over(node, change, facts) or _is_a_cache(node, facts):
        return None
    if facts.is_only_for_training(node):
        return None
    kind = facts.value(node).kind
    is_in_place = isinstance(node.ctx, ast.Load) or isinstance(statement, ast.AugAssign)
    causes = Cause.STATE_IN_PLACE if is_in_place and kind is Kind.TENSOR else Cause.STATE
    return Hit(node, f"a graph does not carry `self.{node.attr}` from call to call", None, causes)


def _change(node: ast.Attribute, facts: Facts) -> str | None:
    """The name of the method that changes the attribute here, or "=" or "+="."""
    use = facts.parent(node)
    target = use if isinstance(use, ast.Subscript) and node is use.value else node
    if isinstance(target.ctx, ast.Store):
        statement = facts.function.statement(node)
        if isinstance(statement, ast.AugAssign):
            return "+="
        value = getattr(statement, "value", None)
        return None if _is_nothing_new(value, node.attr, facts) else "="
    if isinstance(use, ast.Attribute) and use.attr in _ACCUMULATE | _OVERWRITE:
        return use.attr if facts.value(node).kind is not Kind.MODULE else None
    return None


def _is_nothing_new(value: ast.expr | None, name: str, facts: Facts) -> bool:
    """Whether this is a constant, a layer, or the attribute itself on another device."""
    if isinstance(value, ast.IfExp):
        return all(_is_nothing_new(side, name, facts) for side in (value.body, value.orelse))
    if owner := syntax.method_call(value, *_KEEP_THE_VALUES):
        return _is_nothing_new(owner, name, facts)
    is_layer = value is not None and facts.value(value).kind is Kind.MODULE
    return (
        is_layer or isinstance(value, ast.Constant) or facts.function.own_attribute(value) == name
    )


def _only_skips_the_work(read: ast.Attribute, function: Function) -> bool:
    """Whether the read is part of `if self.key == key: return self.result`."""
    branches = (outer for outer in function.ancestors(read) if isinstance(outer, ast.If))
    return any(
        isinstance(leave := syntax.only_statement(branch.body), ast.Return)
        and (leave.value is None or function.own_attribute(leave.value))
        and syntax.end_position(read) <= syntax.end_position(leave)
        for branch in branches
    )


def _is_carried_over(node: ast.Attribute, change: str, facts: Facts) -> bool:
    """Whether a call can use what the call before it has left."""
    function = facts.function
    statement = function.statement(node)
    if _is_reset(node.attr, statement, function):
        return False
    if change == "+=" or change in _ACCUMULATE:  # It matters if anything else reads the total.
        return any(
            owner.analysis.runs_in_forward(owner.function)
            and owner.function.statement(read) is not statement
            for owner, read in facts.attribute_reads(node.attr)
        )
    return any(
        read is not node
        and isinstance(read.ctx, ast.Load)
        and syntax.position(read) <= syntax.end_position(statement)
        and not facts.uses.is_metadata(read)
        and not _change(read, facts)
        and not _only_skips_the_work(read, function)
        and not _is_reset(node.attr, function.statement(read), function)
        for read in function.own_attributes[node.attr]
    )


def _is_reset(name: str, before: ast.stmt, function: Function) -> bool:
    """Whether the attribute gets a value that owes nothing to its old one, ahead of a statement."""
    around = [
        outer for outer in (before, *function.ancestors(before)) if outer is not function.node
    ]
    for outer in filter(lambda one: isinstance(one, ast.stmt), around):
        block = function.block(outer)
        for earlier in block[: [*map(id, block)].index(id(outer))]:
            own = [part for part in ast.walk(earlier) if function.own_attribute(part) == name]
            is_plain = isinstance(earlier, ast.Assign | ast.AnnAssign) and own
            if is_plain and all(isinstance(getattr(part, "ctx", None), ast.Store) for part in own):
                return True
            call = earlier.value if isinstance(earlier, ast.Expr) else None
            if function.own_attribute(syntax.method_call(call, "zero_", "clear")) == name:
                return True
    return False


def _is_a_cache(node: ast.Attribute, facts: Facts) -> bool:
    """Whether a test of the attribute decides to fill it, with a value that needs no old one."""
    function = facts.function
    value = getattr(function.statement(node), "value", node)
    if any(function.own_attribute(part) == node.attr for part in ast.walk(value)):
        return False
    return any(
        cached_name(branch, facts)
        or any(function.own_attribute(part) == node.attr for part in ast.walk(branch.test))
        for branch in function.ancestors(node)
        if isinstance(branch, ast.If)
    )

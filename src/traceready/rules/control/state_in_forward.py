import ast
from collections.abc import Iterator

from traceready.analysis import vocabulary
from traceready.analysis.scopes import Function
from traceready.editing.edits import Code, Fix, Replace, fix
from traceready.rules import Cause, Facts, Hit, Kind, rule, syntax
from traceready.rules.shared.buffers import base_constructor_call, registration

_ACCUMULATE = vocabulary.words(
    "add_ sub_ mul_ div_ lerp_ addcmul_ index_add_ scatter_add_ append appendleft extend update"
)
_OVERWRITE = vocabulary.words("copy_ index_copy_ scatter_ fill_")
_KEEP_THE_VALUES = vocabulary.words("to cuda cpu type type_as float half double detach contiguous")

_Change = ast.Assign | ast.AnnAssign | ast.AugAssign | ast.Call


@rule(
    Cause.STATE | Cause.STATE_IN_PLACE | Cause.COUNTER,
    remedy="take the state as an argument of `forward`, and return the new one",
)
def state_in_forward(change: _Change, facts: Facts) -> Hit | None:
    """A graph starts every call from the state that the module had when it was captured."""
    for place in _changed_places(change, facts):
        if facts.is_only_for_training(change) or not _is_carried_over(place, change, facts):
            continue
        is_in_place = isinstance(change, ast.Call | ast.AugAssign) and facts.value(place).is_tensor
        message = f"a graph does not carry `{facts.text(place)}` from call to call"
        causes = Cause.STATE_IN_PLACE if is_in_place else Cause.STATE
        if (
            isinstance(change, ast.AugAssign)
            and facts.value(change.value).is_int
            and not is_in_place
        ):
            causes |= Cause.COUNTER
        as_buffer = _as_buffer(place, facts) if causes & Cause.COUNTER else None
        return Hit(place, message, as_buffer, causes)
    return None


def _as_buffer(counter: ast.expr, facts: Facts) -> Fix | None:
    """A count in a buffer is one that a graph goes on with."""
    name, stores = facts.function.own_attribute(counter), facts.stores(counter)
    first = [store for store in stores if store.in_constructor]
    if not name or len(first) != 1 or type(syntax.number(first[0].value)) is not int:
        return None
    others = (store.function.parent(store.node) for store in stores if store is not first[0])
    if not all(isinstance(other, ast.AugAssign) for other in others):
        return None  # A buffer takes no number.
    if not all(_can_be_a_tensor(read, user) for user, read in facts.attribute_reads(name)):
        return None
    constructor, value = first[0].function, first[0].value
    statement, base = constructor.statement(first[0].node), base_constructor_call(constructor)
    if not value or not base or base.lineno > statement.lineno or not syntax.only_target(statement):
        return None
    buffer = registration(constructor, name, Code("torch.tensor(value)", value=value))
    assumption = f"no other code needs `{name}` to be an int"
    return fix(Replace(statement, buffer), assuming=assumption, cures=Cause.STATE | Cause.COUNTER)


def _can_be_a_tensor(read: ast.AST, facts: Facts) -> bool:
    """Whether it meets a tensor while it is still an int. A float from it would lose precision."""
    use = facts.parent(read)
    if not isinstance(use, ast.BinOp):
        return False
    other = use.left if read is use.right else use.right
    if facts.value(other).may_be_tensor and facts.value(other).traced:
        return True
    is_whole = facts.value(other).is_int and not isinstance(use.op, ast.Div | ast.Pow)
    return is_whole and _can_be_a_tensor(use, facts)


def _changed_places(change: _Change, facts: Facts) -> Iterator[ast.expr]:
    """The attributes of `self`, or of its parts, and the globals that get new values here."""
    function, targets = facts.function, list[ast.expr]()
    if isinstance(change, ast.Call):
        owner = syntax.method_call(change, *_ACCUMULATE, *_OVERWRITE)
        targets = [owner] if owner and not facts.dotted(change.func) else []
    elif change.value:
        targets = change.targets if isinstance(change, ast.Assign) else [change.target]
    for target in (one for whole in targets for one in getattr(whole, "elts", [whole])):
        while isinstance(target, ast.Subscript) or (
            isinstance(target, ast.Attribute)
            and target.attr == "data"
            and not function.own_attribute(target)
        ):
            target = target.value
        is_in_place = isinstance(change, ast.Call | ast.AugAssign)
        held = facts.definitions.assigned(target) if is_in_place else None
        if isinstance(held, ast.Attribute | ast.Name) and facts.value(target).is_tensor:
            target = held  # As `total = self.total`.
        root = target
        while isinstance(root, ast.Attribute):
            root = root.value
        is_global = isinstance(target, ast.Name) and target.id in function.module.rebound
        if is_global or (root is not target and syntax.is_name(root, function.self_name)):
            yield target


def _reads(place: ast.expr, function: Function) -> list[ast.expr]:
    """Where a function reads the same place, also through `getattr`."""
    name = syntax.last_name(place)
    if isinstance(place, ast.Name):
        return [*function.index.reads.get(name, ())]
    named = (one for one in function.index.of(ast.Attribute) if one.attr == name)
    calls = (one for one in function.index.of(ast.Call) if syntax.is_name(one.func, "getattr"))
    return [
        *(one for one in named if isinstance(one.ctx, ast.Load) and syntax.same(one, place)),
        *(one for one in calls if name in map(syntax.string, one.args)),
    ]


def _is_carried_over(place: ast.expr, change: _Change, facts: Facts) -> bool:
    """Whether a call can use what the call before it has left."""
    function = facts.function
    statement = function.statement(change)
    if _is_reset(place, statement, function):
        return False
    if isinstance(change, ast.AugAssign) or syntax.method_call(change, *_ACCUMULATE):
        return _is_total_used(place, statement, facts)
    if not isinstance(change, ast.Call):
        if isinstance(getattr(change.value, "value", None), bool):  # As `self.is_first = False`.
            tests = (one.test for one in function.ancestors(change) if isinstance(one, ast.If))
            return any(syntax.contains(t, read) for t in tests for read in _reads(place, function))
        if _is_nothing_new(change.value, place, facts):
            return False
    sites = facts.analysis.inference.callers.sites(function) if function.name != "forward" else []
    callers = [(s, call) for s, call in sites if isinstance(s, Function) and s.cls is function.cls]
    return any(
        syntax.position(read) <= syntax.end_position(scope.statement(at))
        and not syntax.contains(place, read)
        and not _is_reset(place, scope.statement(read), scope)
        and not _only_fills_a_cache(read, facts.of(scope))
        for scope, at in [(function, change), *callers]
        for read in _reads(place, scope)
    ) and not _is_first_filling(place, change, facts)


def _is_total_used(place: ast.expr, statement: ast.stmt, facts: Facts) -> bool:
    if isinstance(statement, ast.Assign | ast.Return):
        return True  # As `keys = self.cache.update(keys)`.
    methods = facts.cls.methods.values() if facts.cls else [facts.function]
    return any(
        not syntax.contains(statement, read) and not facts.of(method).uses.is_metadata(read)
        for method in methods
        if facts.analysis.runs_in_forward(method)
        for read in _reads(place, method)
        if not _is_receiver_of_a_change(read, method)
    )


def _is_receiver_of_a_change(read: ast.expr, function: Function) -> bool:
    statement = function.statement(read)
    call = statement.value if isinstance(statement, ast.Expr) else None
    return isinstance(call, ast.Call) and syntax.position(call) == syntax.position(read)


def _is_nothing_new(value: ast.expr | None, place: ast.expr, facts: Facts) -> bool:
    """Whether this is a constant, a layer, or the old value on another device."""
    if isinstance(value, ast.IfExp):
        return all(_is_nothing_new(side, place, facts) for side in (value.body, value.orelse))
    if owner := syntax.method_call(value, *_KEEP_THE_VALUES):
        return _is_nothing_new(owner, place, facts)
    if value is None or isinstance(value, ast.Constant):
        return True
    return syntax.same(value, place) or facts.value(value).kind is Kind.MODULE


def _is_reset(place: ast.expr, before: ast.stmt, function: Function) -> bool:
    """Whether the place gets a value that owes nothing to its old one, ahead of a statement."""
    reads = _reads(place, function)
    for outer in (before, *function.ancestors(before)):
        if not isinstance(outer, ast.stmt) or outer is function.node:
            continue
        block = function.block(outer)
        for earlier in block[: block.index(outer)]:
            call = earlier.value if isinstance(earlier, ast.Expr) else None
            cleared = syntax.method_call(call, "zero_", "clear")
            if cleared and syntax.same(cleared, place):
                return True
            targets = syntax.walk(*earlier.targets) if isinstance(earlier, ast.Assign) else ()
            is_set = any(syntax.last_name(t) == syntax.last_name(place) for t in targets)
            if is_set and not any(syntax.contains(earlier, read) for read in reads):
                return True
    return False


def _only_fills_a_cache(read: ast.expr, facts: Facts) -> bool:
    """Whether the read only decides if work is needed, or returns the result of earlier work."""
    function = facts.function
    statement = function.statement(read)
    if facts.uses.is_metadata(read) or _is_receiver_of_a_change(read, function):
        return True
    if isinstance(statement, ast.Return):
        return bool(
            function.own_attribute(getattr(statement.value, "value", None))
            or statement.value is read
        )
    if isinstance(statement, ast.If):
        return True
    target = syntax.only_target(statement)
    if isinstance(target, ast.Subscript) and syntax.contains(target, read):
        return True
    return (
        isinstance(target, ast.Name)
        and all(  # As `found = self.cache.get(key)`.
            isinstance(function.statement(use), ast.If | ast.Return)
            and not isinstance(function.parent(use), ast.BinOp | ast.Call)
            for use in facts.definitions.readers(target)
        )
        and bool(syntax.method_call(getattr(statement, "value", None), "get"))
    )


def _is_first_filling(place: ast.expr, change: _Change, facts: Facts) -> bool:
    """Whether a test of the place decides to fill it, and its arm needs no old value."""
    function, reads = facts.function, _reads(place, facts.function)
    statement = function.statement(change)
    branch = function.parent(statement)
    if not isinstance(branch, ast.If) or not any(syntax.contains(branch.test, r) for r in reads):
        return False
    block = function.block(statement)
    arm = block[: block.index(statement) + 1]
    return not any(
        syntax.contains(part, read) and not syntax.contains(place, read)
        for part in arm
        for read in reads
    )

import ast

from traceready.analysis import vocabulary
from traceready.editing.edits import (
    ChangeCall,
    Code,
    Fix,
    Hole,
    Quoted,
    Replace,
    call_of,
    fix,
    tuple_of,
)
from traceready.rules import NUMBERS, Cause, Facts, Hit, Kind, Traced, Value, rule, syntax
from traceready.rules.shared.factories import vmap_doubt


@rule(
    Cause.PROXY | Cause.UNSCRIPTABLE | Cause.UNRECORDED,
    names={*vocabulary.LEGACY_TYPES, "new", "type"},
    remedy="use `torch.empty(size, dtype=...)` for sizes, and `torch.tensor(data, dtype=...)`",
)
def legacy_constructor(call: ast.Call, facts: Facts) -> Hit | None:
    """`torch.FloatTensor`, its family and `x.new` predate tracing, and freeze their sizes."""
    if tensor := syntax.method_call(call, "type"):
        return _cast(call, tensor, facts)
    owner, options = syntax.method_call(call, "new"), _options(call.func, facts)
    if not (facts.value(owner).may_be_tensor if owner else options is not None):
        return None
    sized = any(facts.value(given).traced is Traced.INPUT for given in call.args)
    message = f"`{facts.text(call.func)}` " + ("freezes its sizes" if sized else "is not captured")
    change = None if call.keywords else _modern(call, owner, options or {}, facts)
    is_data = bool(change) and _is_data(facts.value(call.args[0])) if call.args else False
    causes = Cause.UNSCRIPTABLE | Cause.UNRECORDED if sized else Cause.UNSCRIPTABLE
    if not owner and (sized or is_data):
        causes |= Cause.PROXY
    return Hit(call, message, change, causes)


def _options(node: ast.expr, facts: Facts) -> dict[str, Hole] | None:
    """The keywords that say what a legacy type says; None if this is not one."""
    library, _, name = facts.dotted(node).rpartition(".")
    if library not in ("torch", "torch.cuda") or name not in vocabulary.LEGACY_TYPES:
        return None
    dtype = vocabulary.LEGACY_TYPES[name]
    options: dict[str, Hole] = {"dtype": Code(f"torch.{dtype}")} if dtype else {}
    return options | ({"device": Quoted("cuda")} if library == "torch.cuda" else {})


def _cast(call: ast.Call, tensor: ast.expr, facts: Facts) -> Hit | None:
    kind = syntax.only_argument(call)
    if not kind or not (options := _options(kind, facts)):
        return None
    new = Code("x.to(a, b)", x=tensor, a=options.get("device", Quoted("cpu")), b=options["dtype"])
    change = None if "device" in options else fix(Replace(call, new))
    return Hit(
        call, f"a graph cannot name `{facts.text(kind)}`", change, Cause.PROXY | Cause.UNSCRIPTABLE
    )


def _is_data(value: Value) -> bool:
    while value.kind in (Kind.LIST, Kind.TUPLE) and not value.presumed:
        value = value.item()
        if value.kind in NUMBERS:
            return True
    return False


def _modern(
    call: ast.Call, owner: ast.expr | None, options: dict[str, Hole], facts: Facts
) -> Fix | None:
    empty = Code("x.new_empty", x=owner) if owner else Code("torch.empty")
    only, doubt = syntax.only_argument(call), vmap_doubt(owner, facts) if owner else None
    if only is None:
        match call.args:
            case [ast.Starred(shape)] if facts.value(shape).kind is Kind.SHAPE:
                return fix(Replace(call, call_of(empty, [shape], options)), assuming=doubt)
        if syntax.unpacks(call):
            return None
        return fix(
            Replace(call, call_of(empty, [tuple_of(call.args or [0])], options)), assuming=doubt
        )
    value = facts.value(only)
    if value.kind is Kind.SHAPE or value.is_int:
        return fix(Replace(call, call_of(empty, [only], options)), assuming=doubt)
    if not _is_data(value):
        return None
    if owner:
        return fix(ChangeCall(call, Code("x.new_tensor", x=owner)))
    if options:
        return fix(Replace(call, call_of(Code("torch.tensor"), [only], options)))
    floats = _as_floats(only, facts)  # `torch.Tensor` gives the default type, as floats do.
    return None if floats is None else fix(Replace(call.func, Code("torch.tensor")), *floats)


def _as_floats(data: ast.expr, facts: Facts) -> list[Replace] | None:
    if isinstance(data, syntax.Display):
        parts = [_as_floats(element, facts) for element in data.elts]
        return None if None in parts else [edit for part in parts for edit in part or ()]
    number, kind = syntax.number(data), facts.value(data).kind
    if isinstance(number, int):
        return [Replace(data, Code("n", n=float(number)))]
    if kind is Kind.FLOAT:
        return []
    return [Replace(data, Code("n * 1.0", n=data))] if kind in NUMBERS else None

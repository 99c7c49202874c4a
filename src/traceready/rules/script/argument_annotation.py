import ast

from traceready.editing.edits import Annotate, Edit, fix
from traceready.rules import Cause, Facts, Hit, Kind, Value, rule, syntax
from traceready.rules.shared import types


@rule(Cause.UNSCRIPTABLE, remedy="annotate the argument")
def argument_annotation(node: ast.FunctionDef, facts: Facts) -> Hit | None:
    """TorchScript takes every argument that has no annotation for a tensor."""
    bare = [parameter for parameter in facts.function.parameters if not parameter.annotation]
    values = {p: value for p in bare if (value := _not_a_tensor(p, facts))}
    if not values or not types.can_annotate(facts):
        return None
    edits: list[Edit] = []
    for parameter, value in values.items():
        code = types.annotation(value)
        default = facts.function.defaults.get(parameter)
        if isinstance(default, syntax.Display) and value.kind is Kind.SEQUENCE:
            continue  # It gets lists and tuples, and TorchScript has no type for both.
        if code and (not value.optional or types.is_checked_for_none(parameter, facts)):
            edits.append(Annotate(parameter, code))
    first = next(iter(values))
    message = f"TorchScript takes `{first.arg}` for a tensor"
    return Hit(first, message, fix(*edits) if edits else None)


def _not_a_tensor(parameter: ast.arg, facts: Facts) -> Value | None:
    value = facts.bound(parameter)
    is_tested = any(map(facts.uses.is_type_tested, facts.definitions.readers(parameter)))
    if is_tested and not value.optional and parameter not in facts.function.defaults:
        return None  # It may be a tensor too, and then TorchScript drops the other arm.
    if value.kind in (Kind.UNKNOWN, Kind.NONE) and value.optional:
        return Value(_optional_kind(parameter, facts), optional=True)
    if value.kind in (Kind.UNKNOWN, Kind.MIXED, Kind.MODULE, Kind.NUMPY):
        return None
    return value if value.optional or not value.is_tensor else None


def _optional_kind(parameter: ast.arg, facts: Facts) -> Kind:
    """Where nothing shows the kind, TorchScript's own guess stands: a tensor."""
    for read in facts.definitions.readers(parameter):
        parent = facts.parent(read)
        is_unpacked = isinstance(syntax.only_target(parent), ast.Tuple)
        if is_unpacked or facts.function.call_of(read):
            return Kind.UNKNOWN
        if isinstance(parent, ast.keyword) and parent.arg in ("size", "dim", "output_size"):
            return Kind.UNKNOWN
    return Kind.TENSOR

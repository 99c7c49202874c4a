import ast

from traceready.editing.edits import Code, Replace, fix
from traceready.rules import Cause, Facts, Hit, Kind, Traced, rule, syntax
from traceready.rules.shared import arithmetic

_CAUSES = Cause.SIZE_CAST | Cause.PROXY | Cause.UNRECORDED


@rule(
    _CAUSES | Cause.SIZE_CAST_IN_CHECK,
    names={"len", "numel"},
    remedy="use `x.shape[0]` for the first size, and `x.ndim` for the rank",
)
def len_of_tensor(call: ast.Call, facts: Facts) -> Hit | None:
    """`len` returns a Python int, which freezes the first dimension."""
    if counted := facts.cast_of(call, "torch.numel"):
        if facts.value(counted).traced is not Traced.INPUT:
            return None
        change = arithmetic.symbolic(call, facts, Replace(call, Code("x.numel()", x=counted)))
        return Hit(
            call, "a trace freezes `torch.numel`, unlike the method", change, Cause.UNRECORDED
        )
    measured = facts.cast_of(call, "builtins.len")
    if not measured or not (value := facts.value(measured)).traced:
        return None
    if value.kind is Kind.SHAPE:
        rank = _rank(measured, facts)
        message = "FX cannot take `len()` of a shape"
        return Hit(call, message, fix(Replace(call, rank)) if rank else None, Cause.PROXY)
    is_sure = value.is_tensor and not value.presumed
    if value.kind is Kind.UNKNOWN and value.traced is Traced.INPUT:
        uses = _other_uses(measured, facts)
        is_sure = any(_always_has_shape(use, facts) for use in uses)
        is_listed = any(
            isinstance(use, ast.Subscript | ast.For | ast.comprehension) for use in uses
        )
        if not is_sure and (is_listed or not uses or not facts.uses.is_only_a_size(call)):
            return None
    elif not value.is_tensor:
        return None
    doubt = None if is_sure else "the argument is always a tensor"
    new = Code("x.shape[0]", x=measured)
    change = arithmetic.symbolic(call, facts, Replace(call, new), assuming=doubt)
    message = "`len()` freezes the first size of this tensor"
    causes = arithmetic.causes(value.traced)
    if not causes and isinstance(facts.function.statement(call), ast.Assert):
        causes = Cause.PROXY | Cause.SIZE_CAST_IN_CHECK  # A trace drops the whole assert.
    return Hit(call, message, change, causes or _CAUSES)


def _other_uses(name: ast.expr, facts: Facts) -> list[ast.AST]:
    """What else is done with the value of a name that has one binding."""
    bindings = facts.definitions.reaching(name) if isinstance(name, ast.Name) else []
    if len(bindings) != 1 or not isinstance(bindings[0], ast.Name | ast.arg):
        return []
    reads = facts.definitions.readers(bindings[0])
    if any(map(facts.uses.is_type_tested, reads)):
        return []
    return [use for read in reads if read is not name and (use := facts.parent(read))]


def _always_has_shape(use: ast.AST, facts: Facts) -> bool:
    """Whether every call reads `.shape` or its like here, which shows an array and not a list."""
    is_shape = isinstance(use, ast.Attribute) and use.attr in ("shape", "reshape", "repeat", "tile")
    return is_shape and facts.function.always_runs(use)


def _rank(shape: ast.expr, facts: Facts) -> Code | None:
    shape = facts.expanded(shape)
    if isinstance(shape, ast.Attribute) and shape.attr == "shape":
        return Code("x.ndim", x=shape.value)
    owner = syntax.method_call(shape, "size")
    return Code("x.dim()", x=owner) if owner else None

"""Where a traced size would not act like the Python number that it replaces.

In a trace a size is a 0-dim tensor: it hashes by identity, `+=` changes it in place, and it has
none of an int's methods.
"""

import ast

from traceready.analysis import tensor_methods, vocabulary
from traceready.analysis.scopes import Function
from traceready.rules import NUMBERS, SEQUENCES, Facts, Kind, syntax

_MAX_DEPTH = 2
_FUNCTIONS = {f"builtins.{name}" for name in ("isinstance", "str", "divmod", "type", "round")}
_TAKE_TRACED_SIZES = vocabulary.FACTORIES | vocabulary.SIZED_METHODS | vocabulary.FROM_DATA
_TAKE_TRACED_SIZES |= vocabulary.words(
    "new new_full new_tensor full_like unflatten broadcast_to narrow select topk split chunk roll "
    "repeat_interleave triu tril pad interpolate upsample upsample_bilinear upsample_nearest "
    "affine_grid one_hot add sub mul div pow add_ sub_ mul_ div_ clamp clamp_ masked_fill "
    "masked_fill_ fill_ where Size _assert sym_int"
)
"""The operations that every exporter is known to accept a traced size for.

Others, such as pools and norms, need a constant in the TorchScript ONNX exporter.
"""


def python_use(node: ast.AST, facts: Facts, depth: int = 0) -> str | None:
    """One such use of this number: here, in a function that gets it, or in one that calls this."""

    def carrier(inner: ast.AST, parent: ast.AST) -> ast.AST | None:
        if isinstance(parent, ast.BinOp):
            other = facts.value(parent.left if inner is parent.right else parent.right)
            is_number = other.kind is not Kind.STR and not other.is_tensor
            return parent if is_number and not _is_negative_power(parent, facts) else None
        return parent if isinstance(parent, ast.UnaryOp | syntax.Display) else None

    for end in facts.uses.ends(node, carrier):
        if found := _here(end, facts):
            return found
        if _makes_a_shape(end, facts) and (found := later_need_of_a_shape(end, facts)):
            return found
        for other, owner in _elsewhere(end, facts) if depth < _MAX_DEPTH else ():
            if found := python_use(other, owner, depth + 1):
                return found
    return None


def _makes_a_shape(size: ast.AST, facts: Facts) -> bool:
    call = facts.uses.consumer(size)
    is_operand = call is not None and bool(facts.uses.operation(call))
    return is_operand or isinstance(facts.parent(size), ast.Slice)


def later_need_of_a_shape(node: ast.AST, facts: Facts) -> str | None:
    """An operation from here on whose input's sizes the TorchScript ONNX exporter has to know."""
    start = syntax.position(facts.function.statement(node))
    for call in facts.function.index.of(ast.Call):
        if syntax.position(call) >= start:
            built = [(facts.of(s.function), s.value) for s in facts.stores(call.func) if s.value]
            for owner, value in built or [(facts, call.func)]:
                parts = ast.walk(value) if built else [call]
                for part in (one for one in parts if isinstance(one, ast.Call)):
                    if _needs_a_shape(part, owner):
                        return f"`{owner.called_name(part)}`"
    return None


def _needs_a_shape(call: ast.Call, facts: Facts) -> bool:
    """Whether this operation, or the layer that this builds, is one of those."""
    name = facts.called_name(call).replace("_", "").lower()
    if name.startswith("adaptive") and "pool" in name:
        size = [*call.args, *syntax.keywords(call).values()][-1:]
        return any(syntax.number(side) != 1 for one in size for side in getattr(one, "elts", [one]))
    if name.startswith("instancenorm"):
        return not (syntax.keyword(call, "affine") or syntax.keyword(call, "weight"))
    modes = {syntax.string(given) for given in (*call.args, *syntax.keywords(call).values())}
    is_window = name == "unfold" and not facts.dotted(call.func)
    return is_window or (
        name in ("interpolate", "upsample", "pad") and bool(modes & {"area", "circular"})
    )


def _is_negative_power(operation: ast.BinOp, facts: Facts) -> bool:
    """Whether an int exponent may be negative: Python gives a float, torch an int or an error."""
    exponent = facts.value(operation.right)
    return isinstance(operation.op, ast.Pow) and exponent.kind is Kind.INT and not exponent.natural


def _here(end: ast.AST, facts: Facts) -> str | None:
    use, call = facts.parent(end), facts.uses.consumer(end)
    match use:
        case ast.keyword(arg="scale_factor" | "p" | "value" as name):
            return f"`{name}=`"
        case ast.Dict() | ast.Set():
            return "a key"
        case ast.Subscript(value=owner) if end is not owner:
            held = facts.value(owner)
            if not held.traced and held.kind not in (*SEQUENCES, Kind.TENSOR):
                return "a key"
        case ast.Subscript() if isinstance(outer := facts.parent(use), ast.AugAssign):
            return "an update in place" if use is outer.target else None
        case ast.Compare(ops=[ast.In() | ast.NotIn()], comparators=[among]) if end is not among:
            return None if isinstance(among, syntax.Display) else "a key"
        case ast.AugAssign(target=target) if end is target or facts.value(target).kind in NUMBERS:
            return "an update in place"
        case ast.Attribute(attr=name) if facts.value(end).kind in NUMBERS:
            return f"`.{name}`"
        case ast.BinOp(left=left) if _is_negative_power(use, facts) or syntax.string(left):
            return "`%`" if syntax.string(left) else "`**`"
    if facts.function.own_attribute(syntax.only_target(use)):
        return "an attribute"
    if call is None:
        return None
    dotted = facts.dotted(call.func)
    if dotted in _FUNCTIONS or dotted.startswith("numpy."):
        return f"`{dotted.rpartition('.')[2]}`"
    name = facts.uses.operation(call)
    if name and (dotted or name in tensor_methods.GIVE_A_TENSOR):
        if name not in _TAKE_TRACED_SIZES and name not in vocabulary.LEGACY_TYPES:
            return f"`{name}`"
        if name == "roll" and isinstance(end, syntax.Display):
            return "`roll`"
        if _shapes_a_kernel(call, facts):
            return "a convolution's kernel"
    if syntax.method_call(call, "get"):
        return "a key"
    return "a layer's constructor" if facts.value(call).kind is Kind.MODULE else None


def _shapes_a_kernel(call: ast.Call, facts: Facts) -> bool:
    """Whether the call's result becomes a kernel, whose shape that exporter has to know."""

    def carrier(inner: ast.AST, parent: ast.AST) -> ast.AST | None:
        return parent if isinstance(parent, ast.BinOp) else facts.uses.carries_memory(inner, parent)

    if not facts.mentions("conv"):
        return False
    return any(
        (user := facts.uses.consumer(end))
        and facts.uses.operation(user).startswith("conv")
        and end is syntax.argument(user, 1, "weight")
        for end in facts.uses.ends(call, carrier)
    )


def _elsewhere(end: ast.AST, facts: Facts) -> list[tuple[ast.AST, Facts]]:
    """Where the number turns up in another function."""
    if isinstance(facts.parent(end), ast.Return) and facts.function.name != "forward":
        sites = facts.analysis.inference.callers.sites(facts.function)
        return [(call, facts.of(scope)) for scope, call in sites if isinstance(scope, Function)]
    if isinstance(name := syntax.only_target(facts.parent(end)), ast.Name):
        return [(read, facts.of(inner)) for inner, read in facts.uses.closure_reads(name.id)]
    call = facts.uses.consumer(end)
    if call and (passed := facts.passed_as(end, call)) and not passed[0].function.is_helper:
        callee, parameter = passed
        return [(read, callee) for read in callee.definitions.readers(parameter)]
    return []

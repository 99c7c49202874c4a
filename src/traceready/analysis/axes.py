"""Which sizes are the same for every input, because a layer's weights or a view fix them."""

import ast
from typing import NamedTuple

from traceready.analysis import syntax, vocabulary
from traceready.analysis.facts import Facts
from traceready.analysis.values import Traced

_MAX_DEPTH = 14
_FIXED_BY = (("Linear", -1), ("LayerNorm", -1), ("Conv", 1), ("BatchNorm", 1), ("GroupNorm", 1))
"""The axis that a layer's weights fix, in its input and in its result."""
_KEEP_AXES = vocabulary.ELEMENTWISE - vocabulary.words("add sub mul div permute transpose")
_KEEPING_LAYERS = ("Dropout", "ReLU", "GELU", "SiLU", "Tanh", "Sigmoid")


class _Axes(NamedTuple):
    fixed: frozenset[int] = frozenset()
    rank: int | None = None

    def has(self, axis: int, rank: int | None = None) -> bool:
        rank = rank or self.rank or 0
        return not self.fixed.isdisjoint({axis, axis + rank if axis < 0 else axis - rank})

    def reordered(self, order: list[int]) -> "_Axes":
        """The axes of a result whose axis `i` is `order[i]` here."""
        rank = len(order)
        return _Axes(frozenset(i - rank for i in range(rank) if self.has(order[i], rank)), rank)


def is_constant(size: ast.AST, facts: Facts, depth: int = 0) -> bool:
    """Whether this number is the same for every input that the model accepts."""
    if facts.value(size).traced is not Traced.INPUT:
        return True
    if depth > _MAX_DEPTH:
        return False
    match size:
        case ast.BinOp(left, _, right):
            return is_constant(left, facts, depth + 1) and is_constant(right, facts, depth + 1)
        case ast.Subscript(shape, index) if tensor := _measured(shape):
            return _has(tensor, index, facts, depth)
        case ast.Call(args=[index]) if tensor := syntax.method_call(size, "size"):
            return _has(tensor, index, facts, depth)
        case ast.Call(args=given) if facts.dotted(size.func).startswith(("builtins.", "math.")):
            return bool(given) and all(is_constant(one, facts, depth + 1) for one in given)
        case ast.Name():
            bindings = facts.definitions.reaching(size)
            return bool(bindings) and all(_is_bound_to_one(b, facts, depth + 1) for b in bindings)
    return False


def _is_bound_to_one(binding: ast.AST, facts: Facts, depth: int) -> bool:
    if value := facts.function.assigned_value(binding):
        return is_constant(value, facts, depth)
    names = facts.parent(binding)
    value = facts.function.assigned_value(names) if names else None
    if not value or not isinstance(names, ast.Tuple) or ast.Starred in map(type, names.elts):
        return False
    at = [*map(id, names.elts)].index(id(binding))
    if isinstance(value, ast.Tuple) and len(value.elts) == len(names.elts):
        return is_constant(value.elts[at], facts, depth)
    tensor = _measured(value)
    return bool(tensor and _axes(tensor, facts, depth).has(at, len(names.elts)))


def _measured(shape: ast.expr) -> ast.expr | None:
    """`x` in `x.shape` and `x.size()`."""
    if isinstance(shape, ast.Attribute) and shape.attr == "shape":
        return shape.value
    return None if getattr(shape, "args", None) else syntax.method_call(shape, "size")


def _has(tensor: ast.expr, index: ast.expr, facts: Facts, depth: int) -> bool:
    axis = syntax.number(index)
    return isinstance(axis, int) and _axes(tensor, facts, depth + 1).has(axis)


def _axes(tensor: ast.AST | None, facts: Facts, depth: int) -> _Axes:
    if tensor is None or depth > _MAX_DEPTH:
        return _Axes()
    match tensor:
        case ast.Name():
            found = [
                _of_binding(b, tensor, facts, depth + 1) for b in facts.definitions.reaching(tensor)
            ]
            return _common(found)
        case ast.Call():
            return _of_call(tensor, facts, depth + 1)
        case ast.BinOp(left, op, right) if not facts.value(right).may_be_tensor:
            return _Axes() if isinstance(op, ast.MatMult) else _axes(left, facts, depth + 1)
        case ast.Subscript(owner, index) if isinstance(syntax.number(index), int):
            is_tensor = facts.value(owner).is_tensor
            return _trailing(_axes(owner, facts, depth + 1)) if is_tensor else _Axes()
    return _Axes()


def _common(alternatives: list[_Axes]) -> _Axes:
    first, *rest = alternatives or [_Axes()]
    fixed = frozenset(axis for axis in first.fixed if all(other.has(axis) for other in rest))
    return _Axes(fixed, first.rank if all(other.rank == first.rank for other in rest) else None)


def _trailing(axes: _Axes) -> _Axes:
    """The axes that are left when the first is taken away."""
    return _Axes(frozenset(a for a in axes.fixed if a < 0), axes.rank and axes.rank - 1)


def _of_binding(binding: ast.AST, read: ast.Name, facts: Facts, depth: int) -> _Axes:
    function, names = facts.function, facts.parent(binding)
    if not isinstance(binding, ast.Name | ast.arg):
        return _Axes()
    if isinstance(binding, ast.arg):
        is_entry = function.name == "forward"
        given = [] if is_entry else facts.sources(read)
        made = _common([_axes(node, owner, depth + 2) for owner, node in given])
    elif isinstance(names, ast.Tuple) and (value := function.assigned_value(names)):
        made = _of_part(value, [*map(id, names.elts)].index(id(binding)), facts, depth)
    else:
        made = _axes(function.assigned_value(binding), facts, depth)
    calls = (facts.parent(use) for use in facts.definitions.readers(binding))
    taken = {
        axis
        for call in calls
        if isinstance(call, ast.Call) and function.always_runs(call)
        if (axis := _layer_axis(call, facts)) is not None
    }
    return made._replace(fixed=made.fixed | taken)


def _of_part(parts: ast.expr, at: int, facts: Facts, depth: int) -> _Axes:
    """The axes of one of the tensors that are unpacked from `parts`."""
    if isinstance(parts, ast.Tuple) and ast.Starred not in map(type, parts.elts):
        return _axes(parts.elts[at], facts, depth) if at < len(parts.elts) else _Axes()
    if isinstance(parts, ast.ListComp | ast.GeneratorExp):
        return _axes(parts.elt, facts, depth)
    if isinstance(parts, ast.Call) and (whole := syntax.method_call(parts, "chunk", "split")):
        if all(is_constant(given, facts, depth) for given in parts.args):
            return _axes(whole, facts, depth)
    if isinstance(parts, ast.Call) and (whole := syntax.method_call(parts, "unbind")):
        axis = syntax.argument(parts, 0, "dim")
        if not axis or syntax.number(axis) == 0:
            return _trailing(_axes(whole, facts, depth))
    return _Axes()


def _layer_axis(call: ast.Call, facts: Facts) -> int | None:
    layer = vocabulary.layer_name(facts.value(call.func).cls)
    return next((axis for name, axis in _FIXED_BY if layer.startswith(name)), None)


def _of_call(call: ast.Call, facts: Facts, depth: int) -> _Axes:
    if (axis := _layer_axis(call, facts)) is not None:
        return _Axes(frozenset({axis}))
    if layer := vocabulary.layer_name(facts.value(call.func).cls):
        if layer == "Embedding":
            return _Axes(frozenset({-1}))
        built = [(facts.of(s.function), s.value) for s in facts.stores(call.func)]
        if layer == "Sequential" or layer.startswith("Adaptive"):
            return _common([_of_built_layer(value, owner) for owner, value in built])
        keeps = layer.startswith(_KEEPING_LAYERS) and call.args
        return _axes(call.args[0], facts, depth) if keeps else _Axes()
    name, given = facts.uses.operation(call), list(call.args)
    owner = None if facts.dotted(call.func) else syntax.method_call(call, name)
    if not name or syntax.unpacks(call) or not (owner or given):
        return _Axes()
    owner = owner or given.pop(0)
    given = given[0].elts if len(given) == 1 and isinstance(given[0], syntax.Display) else given
    if name in ("view", "reshape"):
        return _of_view(owner, given, facts, depth)
    if name in _KEEP_AXES:
        return _axes(owner, facts, depth)
    order = [number for number in map(syntax.number, given) if isinstance(number, int)]
    if name not in ("permute", "transpose") or not order or len(order) < len(given):
        return _Axes()
    before = _axes(owner, facts, depth)
    if name == "transpose":
        rank, (a, b) = before.rank or 0, (order[0], order[-1])
        if not -rank <= min(a, b) <= max(a, b) < rank:
            return _Axes()
        order = list(range(rank))
        order[a], order[b] = order[b], order[a]
    return before.reordered(order)


def _of_built_layer(built: ast.expr | None, facts: Facts) -> _Axes:
    """The axes that a layer fixes in its result, going by the call that builds it."""
    layer = vocabulary.layer_name(facts.dotted(built.func)) if isinstance(built, ast.Call) else ""
    if not isinstance(built, ast.Call) or not built.args:
        return _Axes()
    if layer == "Sequential":
        changing = [p for p in built.args if not facts.called_name(p).startswith(_KEEPING_LAYERS)]
        return _of_built_layer(changing[-1], facts) if changing else _Axes()
    if layer.startswith("Adaptive") and "Pool" in layer and "None" not in facts.text(built):
        return _Axes(frozenset(range(-int(layer[-2]), 0)))
    return _Axes(frozenset(axis for name, axis in _FIXED_BY if layer.startswith(name)))


def _of_view(tensor: ast.expr, sizes: list[ast.expr], facts: Facts, depth: int) -> _Axes:
    if len(sizes) < 2 or ast.Starred in map(type, sizes):
        return _Axes()
    fixed = {
        at - len(sizes)
        for at, size in enumerate(sizes)
        if syntax.number(size) != -1 and is_constant(size, facts, depth)
    }
    splits_heads = len(sizes) > 3 and -2 in fixed and syntax.number(sizes[-1]) == -1
    if splits_heads and _axes(tensor, facts, depth).has(-1):
        fixed.add(-1)
    return _Axes(frozenset(fixed), len(sizes))

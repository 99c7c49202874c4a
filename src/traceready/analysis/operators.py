"""The values that literals, operators and attributes of tensors give."""

import ast

from traceready.analysis import syntax, values
from traceready.analysis.values import NONE, NUMBERS, SEQUENCES, UNKNOWN, Kind, Traced, Value

_NUMERIC = (*NUMBERS, Kind.BOOL)


def literal(value: object) -> Value:
    if value is None:
        return NONE
    if isinstance(value, bool | str):
        return Value(Kind.BOOL if isinstance(value, bool) else Kind.STR)
    if isinstance(value, int | float):
        return Value(Kind.INT if isinstance(value, int) else Kind.FLOAT, natural=value >= 0)
    return UNKNOWN


def binary(operator: ast.operator, left: Value, right: Value) -> Value:
    kinds = (left.kind, right.kind)
    if left.kind is Kind.STR:
        return Value(Kind.STR)
    if Kind.TENSOR in kinds:
        return values.derived(Kind.TENSOR, left, right)
    if Kind.NUMPY in kinds:
        return values.derived(Kind.NUMPY, left, right)
    if left.kind in SEQUENCES or right.kind in SEQUENCES:
        return _sequences(operator, left, right)
    if Kind.NUMPY_INT in kinds:
        ints = {*kinds} <= {Kind.NUMPY_INT, Kind.INT} and not isinstance(operator, ast.Div)
        return values.derived(Kind.NUMPY_INT if ints else Kind.NUMPY, left, right)
    if left.kind in _NUMERIC and right.kind in _NUMERIC:
        return _numbers(operator, left, right)
    # A size and something that no tracer follows, such as a setting, give a number.
    known, other = (left, right) if left.kind in NUMBERS else (right, left)
    if known.is_size and not other.traced and other.kind is Kind.UNKNOWN:
        return values.derived(Kind.NUMBER, left, right)
    return values.unknown(left, right)


def _numbers(operator: ast.operator, left: Value, right: Value) -> Value:
    kinds = (left.kind, right.kind)
    natural = left.natural and right.natural and not isinstance(operator, ast.Sub)
    if isinstance(operator, ast.Mod):
        natural = right.natural
    if isinstance(operator, ast.Div) or Kind.FLOAT in kinds:
        kind = Kind.FLOAT
    elif Kind.NUMBER in kinds or (isinstance(operator, ast.Pow) and not right.natural):
        kind = Kind.NUMBER
    elif kinds == (Kind.BOOL, Kind.BOOL) and isinstance(operator, ast.BitAnd | ast.BitOr):
        kind = Kind.BOOL
    else:
        kind = Kind.INT
    return values.derived(kind, left, right, natural=natural)


def _sequences(operator: ast.operator, left: Value, right: Value) -> Value:
    if isinstance(operator, ast.Mult):
        repeated, count = (left, right) if left.kind in SEQUENCES else (right, left)
        result = values.sequence_of(repeated.kind, repeated.item())
        # FX turns a sequence that is repeated a traced number of times into a Proxy.
        return result._replace(traced=max(result.traced, count.traced), proxied=count.is_proxy)
    if not isinstance(operator, ast.Add):
        return values.unknown(left, right)
    if Kind.SHAPE in (left.kind, right.kind):
        return values.derived(Kind.SHAPE, left, right)
    kind = left.kind if left.kind in SEQUENCES else right.kind
    if left.items is not None and right.items is not None:
        return values.sequence(kind, left.items + right.items)
    element = values.join(side.item() for side in (left, right) if side.items != ())
    return values.sequence_of(kind, element)._replace(proxied=left.is_proxy or right.is_proxy)


def unary(operator: ast.unaryop, operand: Value) -> Value:
    if isinstance(operator, ast.Not):
        return truth(operand)
    return operand._replace(natural=False, signed=operand.natural and type(operator) is ast.USub)


def truth(*tested: Value) -> Value:
    """The bool that Python makes of these values."""
    result = values.derived(Kind.BOOL, *(value for value in tested if value.is_proxy))
    return result._replace(contents=result.contents or any(value.is_tensor for value in tested))


def is_plain_test(node: ast.Compare) -> bool:
    """Whether Python decides this itself, whatever the sides are: `a is b`, or `a == "text"`."""
    if len(node.ops) == 1 and isinstance(node.ops[0], ast.Eq | ast.NotEq):
        return syntax.string(node.comparators[0]) is not None
    return all(isinstance(operator, ast.Is | ast.IsNot) for operator in node.ops)


def comparison(node: ast.Compare, sides: list[Value]) -> Value:
    if any(isinstance(operator, ast.In | ast.NotIn) for operator in node.ops):
        if sides[-1].is_tensor:
            return truth(sides[-1])
        return values.derived(Kind.BOOL, *(sides if sides[0].kind in NUMBERS else sides[:1]))
    if any(side.is_tensor for side in sides):
        return values.derived(Kind.TENSOR, *sides)
    if any(side.kind is Kind.STR for side in sides):
        return Value(Kind.BOOL)
    doubtful = [side for side in sides if side.kind is Kind.UNKNOWN and side.traced is Traced.INPUT]
    sized = any(side.is_size or side.kind in SEQUENCES for side in sides)
    return values.derived(Kind.UNKNOWN if doubtful and not sized else Kind.BOOL, *sides)


def subscript(node: ast.Subscript, owner: Value, index: Value) -> Value:
    if owner.is_tensor:
        sliced = any(isinstance(i, ast.Slice) or syntax.is_none(i) for i in syntax.indices(node))
        return values.derived(Kind.TENSOR, owner, index)._replace(has_axis=sliced)
    if isinstance(node.slice, ast.Tuple) and owner.kind is Kind.UNKNOWN and owner.traced:
        return values.derived(Kind.TENSOR, owner)
    if not isinstance(node.slice, ast.Slice):
        at = syntax.number(node.slice)
        return owner.item(at if isinstance(at, int) else None)
    return owner._replace(items=None, element=owner.item()) if owner.items else owner


def metadata(owner: Value) -> Traced:
    """How a tracer holds a tensor's rank, type or device."""
    return min(owner.traced, Traced.FX)


def attribute(name: str, owner: Value) -> Value:
    """An attribute of a tensor, or of something that may be one."""
    if name == "shape":
        return Value(Kind.SHAPE, owner.traced)
    if name == "ndim":
        return Value(Kind.INT, metadata(owner), natural=True)
    if name in ("is_cuda", "requires_grad"):
        return Value(Kind.BOOL, metadata(owner))
    if name in ("dtype", "device"):
        return Value(Kind.MIXED, metadata(owner))
    if name in ("T", "mT", "data", "real", "imag") and owner.kind in (Kind.TENSOR, Kind.NUMPY):
        return owner._replace(optional=False)
    return values.unknown(owner) if name in ("data", "T", "values", "indices") else UNKNOWN

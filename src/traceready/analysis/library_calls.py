"""The values that calls to builtins, math, numpy, torch and tensor methods give."""

import ast

from traceready.analysis import operators, syntax, values, vocabulary
from traceready.analysis.values import NUMBERS, SEQUENCES, UNKNOWN, Kind, Traced, Value
from traceready.helpers import helper_name

_INT_RESULTS = ("builtins.int", "math.ceil", "math.floor", "math.trunc", "math.isqrt")
_ASK_FOR_TUPLES = {"return_indices", "as_tuple", "return_inverse", "return_counts"}
_PAIRS = {"_pair": 2, "to_2tuple": 2, "_triple": 3, "to_3tuple": 3}


def function_result(dotted: str, call: ast.Call, given: list[Value]) -> Value:
    """`given` has the values of the positional arguments, then those of the named ones."""
    first = given[0] if call.args else UNKNOWN
    library, _, name = dotted.partition(".")
    if dotted in _INT_RESULTS or (dotted == "builtins.round" and len(given) == 1):
        return _python_number(Kind.INT, first)
    if dotted == "math.prod":
        return first.item()
    if dotted == "builtins.float" or library == "math":
        return _python_number(Kind.FLOAT, *given)._replace(natural=first.natural and name != "log")
    if library == "builtins":
        return _builtin(name, given[: len(call.args)])
    if library == "numpy":
        sizes = first.kind in SEQUENCES and first.item().kind in (Kind.INT, Kind.UNKNOWN)
        whole = name in ("prod", "product") and (sizes or first.kind is Kind.UNKNOWN)
        return values.derived(Kind.NUMPY_INT if whole else Kind.NUMPY, *given)
    if library == "torch":
        return _torch(dotted, call, given)
    return values.unknown(*given)


def helper_result(name: str, call: ast.Call, given: list[Value]) -> Value | None:
    """The result of a helper that a fix has added: that of the function which it stands for."""
    name = helper_name(name).removeprefix("_size_")
    if name == "_traced_with" and given:
        return given[0]._replace(kind=Kind.TENSOR, traced=values.unknown(*given).traced)
    if name == "_assignable" and given:
        return given[0]
    if name == "_split" and given:
        return _operation("split", call, given[0], given[1:], len(call.args) - 1)
    if name in ("_sum", "_avg_pool2d", "_avg_pool_square"):
        return values.derived(Kind.TENSOR, *given)
    if name in ("int", "float", "round", "min", "max", "ceil", "floor", "sqrt", "prod"):
        library = "math" if name in ("ceil", "floor", "sqrt", "prod") else "builtins"
        return function_result(f"{library}.{name}", call, given)
    return None


def repeated_size(name: str, given: list[Value]) -> Value | None:
    """The result of the usual helpers that turn one size into a tuple of sizes."""
    if name not in _PAIRS or len(given) != 1:
        return None
    size = given[0].item() if given[0].kind in SEQUENCES else given[0]
    return values.sequence(Kind.TUPLE, [size._replace(optional=False)] * _PAIRS[name])


def _python_number(kind: Kind, *given: Value) -> Value:
    result = values.derived(kind, *given, natural=all(value.natural for value in given))
    read = any(value.is_tensor and value.traced for value in given)
    return result._replace(presumed=False, contents=result.contents or read)


def _builtin(name: str, given: list[Value]) -> Value:
    if name in ("isinstance", "hasattr", "callable", "str", "repr") or not given:
        return Value(Kind.BOOL if name[:2] in ("is", "ha", "ca") else Kind.UNKNOWN)
    first = given[0]
    if name == "len":
        traced = first.traced if first.is_tensor else Traced.NO
        if first.kind is Kind.SHAPE:
            traced = operators.metadata(first)
        return Value(Kind.INT, traced, natural=True)
    if name == "bool" or (name in ("any", "all") and first.is_tensor):
        return operators.truth(first)
    if name == "abs":
        return first._replace(natural=first.kind in NUMBERS)
    if name in ("min", "max"):
        if len(given) == 1:
            return first.item()
        natural = (any if name == "max" else all)(value.natural for value in given)
        result = values.join(given)
        sized = result.kind is Kind.UNKNOWN and any(value.is_size for value in given)
        return result._replace(natural=natural, kind=Kind.NUMBER if sized else result.kind)
    if name == "range":
        natural = len(given) == 1 or (len(given) == 2 and first.natural)
        return values.sequence_of(Kind.SEQUENCE, Value(Kind.INT, natural=natural))
    if name in ("list", "tuple", "reversed", "sorted"):
        kind = Kind.TUPLE if name == "tuple" else Kind.LIST
        return (
            values.sequence(kind, first.items)
            if first.items
            else values.sequence_of(kind, first.item())
        )
    if name in ("enumerate", "zip"):
        counted = [Value(Kind.INT, natural=True), first.item()]
        items = counted if name == "enumerate" else [value.item() for value in given]
        return values.sequence_of(Kind.SEQUENCE, values.sequence(Kind.TUPLE, items))
    return first.item() if name in ("sum", "next") else UNKNOWN


def _torch(dotted: str, call: ast.Call, given: list[Value]) -> Value:
    name = dotted.rpartition(".")[2]
    if name == "Parameter":
        return Value(Kind.TENSOR, Traced.FX)
    if name in vocabulary.LEGACY_TYPES or name == "Variable":
        return values.derived(Kind.TENSOR, *given)
    if layer := vocabulary.layer_name(dotted):
        if syntax.keyword(call, "return_indices"):
            return Value(Kind.MODULE)
        element = None
        if layer in vocabulary.CONTAINERS and call.args:
            element = values.join(given) if layer == "Sequential" else given[0].item()
        return Value(Kind.MODULE, element=element, cls=dotted)
    if dotted == "torch.Size":
        return values.derived(Kind.SHAPE, *given)
    if not vocabulary.torch_name(dotted):
        return values.unknown(*given) if "checkpoint" in dotted else UNKNOWN
    if not call.args:
        return _operation(name, call, UNKNOWN, given, len(given))
    return _operation(name, call, given[0], given[1:], len(call.args) - 1)


def method_result(name: str, call: ast.Call, owner: Value, given: list[Value]) -> Value:
    if owner.kind in (Kind.NUMPY, Kind.NUMPY_INT):
        return values.derived(Kind.NUMPY, owner) if name not in ("item", "tolist") else UNKNOWN
    if owner.kind is Kind.MODULE:
        is_itself = name in vocabulary.MODULE_CASTS or name in ("eval", "train")
        return owner if is_itself else values.unknown(*given)
    if name == "size":
        shape = Value(Kind.SHAPE, owner.traced)
        return shape.item() if given else shape
    if owner.kind is Kind.SHAPE and name == "numel":
        return owner.item()
    may_be_tensor = owner.kind is Kind.UNKNOWN and (
        name in vocabulary.TENSOR_METHODS or (owner.traced and name in vocabulary.ARRAY_METHODS)
    )
    if owner.is_tensor or may_be_tensor:
        return _operation(name, call, owner, given, len(call.args))
    return Value(Kind.STR) if owner.kind is Kind.STR and name == "format" else UNKNOWN


def _operation(name: str, call: ast.Call, first: Value, rest: list[Value], loose: int) -> Value:
    """A torch function or a tensor method. `loose` counts the positional arguments in `rest`."""
    if name in ("numel", "nelement"):
        return Value(Kind.INT, first.traced, natural=True)
    if name in ("dim", "ndimension"):
        return operators.attribute("ndim", first)
    if name == "item":
        return Value(Kind.NUMBER, first.traced, contents=bool(first.traced))
    if name == "tolist" and first.traced:
        return Value(Kind.UNKNOWN, contents=True)
    if name == "numpy":
        return Value(Kind.NUMPY, first.traced, contents=bool(first.traced))
    if name in ("equal", "allclose"):
        return values.derived(Kind.BOOL, first, *rest)._replace(contents=True)
    if name in vocabulary.PREDICATES:
        return Value(Kind.BOOL, Traced.NO if name == "is_tensor" else operators.metadata(first))
    if name in vocabulary.NOT_TENSORS and not (name == "type" and rest):
        return UNKNOWN
    result = values.derived(Kind.TENSOR, first, *rest)
    along_axis = syntax.keyword(call, "dim") or (loose and rest[0].kind is Kind.INT)
    if name in vocabulary.TUPLE_RESULTS or (name in vocabulary.PAIR_WITH_DIM and along_axis):
        parts = values.sequence_of(Kind.TUPLE, result._replace(has_axis=name in ("chunk", "split")))
        return parts._replace(proxied=True)
    if (name == "where" and not rest) or syntax.keywords(call).keys() & _ASK_FOR_TUPLES:
        return values.unknown(first, *rest)
    if name in vocabulary.PAIR_WITH_DIM and loose and not rest[0].is_tensor:
        return values.unknown(first, *rest)
    sized = name in vocabulary.SIZED_METHODS and loose > 1
    kept = name in vocabulary.ELEMENTWISE and first.has_axis
    return result._replace(has_axis=sized or kept or name in vocabulary.WITH_AXIS)

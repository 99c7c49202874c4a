"""What a type annotation says about a value."""

import ast

from traceready.analysis import syntax
from traceready.analysis.values import NONE, UNKNOWN, Kind, Value, join, sequence, sequence_of

_PLAIN = {
    "int": Kind.INT,
    "float": Kind.FLOAT,
    "bool": Kind.BOOL,
    "str": Kind.STR,
    "Tensor": Kind.TENSOR,
    "FloatTensor": Kind.TENSOR,
    "LongTensor": Kind.TENSOR,
    "BoolTensor": Kind.TENSOR,
    "Size": Kind.SHAPE,
    "ndarray": Kind.NUMPY,
}
_SEQUENCES = {"list": Kind.LIST, "tuple": Kind.TUPLE, "sequence": Kind.SEQUENCE}


def declared(annotation: ast.expr | None) -> Value:
    if annotation is None:
        return UNKNOWN
    if syntax.is_none(annotation):
        return NONE
    if isinstance(annotation, ast.BinOp):
        return join([declared(annotation.left), declared(annotation.right)])
    if isinstance(annotation, ast.Subscript):
        return _generic(syntax.last_name(annotation.value), syntax.indices(annotation))
    name = syntax.last_name(annotation) or (syntax.string(annotation) or "").rpartition(".")[2]
    return Value(_PLAIN.get(name) or _SEQUENCES.get(name.lower(), Kind.UNKNOWN))


def _generic(name: str, arguments: list[ast.expr]) -> Value:
    parts = [declared(argument) for argument in arguments]
    if not parts:
        return UNKNOWN
    if name in ("Optional", "Union"):
        return join([*parts, NONE] if name == "Optional" else parts)
    if name in ("Final", "Annotated"):
        return parts[0]
    kind = _SEQUENCES.get(name.lower())
    if kind is Kind.TUPLE and getattr(arguments[-1], "value", None) is not Ellipsis:
        return sequence(kind, parts)
    return sequence_of(kind, parts[0]) if kind else UNKNOWN

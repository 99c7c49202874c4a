"""Whether an expression needs brackets in its new place."""

import ast

_LAMBDA, _IF, _OR, _AND, _NOT, _COMPARE = range(1, 7)
_BINARY: dict[type, int] = {
    ast.BitOr: 7,
    ast.BitXor: 8,
    ast.BitAnd: 9,
    ast.LShift: 10,
    ast.RShift: 10,
    ast.Add: 11,
    ast.Sub: 11,
    ast.Pow: 14,
}
_PRODUCT, _SIGN, _AWAIT, _ATOM = 12, 13, 15, 16


def _strength(node: ast.AST) -> int:
    match node:
        case ast.NamedExpr() | ast.Yield() | ast.YieldFrom():
            return 0
        case ast.Lambda():
            return _LAMBDA
        case ast.IfExp():
            return _IF
        case ast.BoolOp():
            return _OR if isinstance(node.op, ast.Or) else _AND
        case ast.UnaryOp():
            return _NOT if isinstance(node.op, ast.Not) else _SIGN
        case ast.Compare():
            return _COMPARE
        case ast.BinOp():
            return _BINARY.get(type(node.op), _PRODUCT)
        case ast.Await():
            return _AWAIT
    return _ATOM


def needs_brackets(new: ast.expr, place: ast.AST, parent: ast.AST | None) -> bool:
    """Whether `new` would bind wrongly, without brackets, where `place` stands in `parent`."""
    strength = _strength(new)
    match parent:
        case ast.BinOp():
            weak_side = parent.left if isinstance(parent.op, ast.Pow) else parent.right
            return strength < _strength(parent) + (place is weak_side)
        case ast.UnaryOp() | ast.BoolOp():
            return strength < _strength(parent)
        case ast.Compare() | ast.Starred():
            return strength <= _COMPARE
        case ast.IfExp() | ast.comprehension():
            return strength <= _IF
        case ast.Attribute(value=owner) | ast.Subscript(value=owner) | ast.Call(func=owner) if (
            place is owner
        ):
            return strength < _ATOM or type(getattr(new, "value", None)) is int
        case ast.Await():
            return strength < _ATOM
    return strength == 0

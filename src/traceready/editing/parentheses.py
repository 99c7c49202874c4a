"""Whether an expression needs parentheses in its new place."""

import ast

_PRECEDENCE: list[tuple[type, ...]] = [
    (ast.NamedExpr, ast.Yield, ast.YieldFrom),
    *[(kind,) for kind in (ast.Lambda, ast.IfExp, ast.Or, ast.And, ast.Not, ast.Compare)],
    *[(kind,) for kind in (ast.BitOr, ast.BitXor, ast.BitAnd)],
    (ast.LShift, ast.RShift),
    (ast.Add, ast.Sub),
    (ast.Mult, ast.MatMult, ast.Div, ast.FloorDiv, ast.Mod),
    (ast.UAdd, ast.USub, ast.Invert),
    (ast.Pow,),
    (ast.Await,),
]
"""Python's operators, from the one that binds most weakly."""
_STRENGTHS = {kind: level for level, kinds in enumerate(_PRECEDENCE) for kind in kinds}
_IF, _COMPARE, _ATOM = _STRENGTHS[ast.IfExp], _STRENGTHS[ast.Compare], len(_PRECEDENCE)


def _strength(node: ast.AST) -> int:
    return _STRENGTHS.get(type(getattr(node, "op", node)), _ATOM)


def binds_wrongly(new: ast.expr, place: ast.AST, parent: ast.AST | None) -> bool:
    """Whether `new` would bind wrongly, without parentheses, where `place` stands in `parent`."""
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

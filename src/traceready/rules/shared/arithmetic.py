"""What the rules about sizes share: exact int arithmetic, and where a traced size cannot go."""

import ast
from typing import NamedTuple

from traceready.analysis import axes
from traceready.editing.edits import Code, Edit, Fix, Hole, chain, fix
from traceready.rules import Cause, Facts, Kind, Traced, syntax
from traceready.rules.shared.python_uses import python_use

_FLOAT_CASTS = ("builtins.float",)


def follows_size(node: ast.AST, facts: Facts) -> Traced:
    """How far this number is computed from sizes, and from no tensor's contents."""
    value = facts.value(node)
    if value.kind is Kind.UNKNOWN and isinstance(node, ast.BinOp) and not value.contents:
        return max(follows_size(node.left, facts), follows_size(node.right, facts))
    if value.is_size and value.traced is Traced.INPUT and axes.is_constant(node, facts):
        return Traced.FX
    return value.traced if value.is_size else Traced.NO


def causes(traced: Traced) -> Cause | None:
    """`Hit.causes` for a size. If it is the same for every input, only its Proxy does harm."""
    return Cause.PROXY if traced is Traced.FX else None


def freezes(call: ast.Call, traced: Traced, facts: Facts) -> str:
    """The message for a call that makes a Python number of a size."""
    if traced is Traced.FX:
        return f"FX cannot pass a size to `{facts.text(call.func)}()`, even a constant one"
    return f"`{facts.text(call.func)}()` freezes a size that should follow the input"


class Ratio(NamedTuple):
    """A product of ints over a product of ints."""

    above: list[Hole]
    below: list[Hole]
    rounds_once: bool
    """Whether truncating the float result gives the floor of the true one."""


def ratio(node: ast.expr, facts: Facts) -> Ratio | None:
    """Read an expression of `*` and `/` over ints that are certainly not negative."""
    if inner := facts.cast_of(node, *_FLOAT_CASTS):
        return ratio(inner, facts)
    if isinstance(literal := syntax.number(node), float):
        if literal <= 0 or not _is_short(literal):
            return None
        numerator, denominator = literal.as_integer_ratio()
        above: list[Hole] = [numerator] * (numerator != 1)
        return Ratio(above, [denominator] if denominator != 1 else [], True)
    value = facts.value(node)
    if value.is_int:
        return Ratio([node], [], True) if value.natural else None
    if not isinstance(node, ast.BinOp) or not isinstance(node.op, ast.Mult | ast.Div):
        return None
    left, right = ratio(node.left, facts), ratio(node.right, facts)
    if not left or not right:
        return None
    exact_sides = _is_exact(left), _is_exact(right)
    if isinstance(node.op, ast.Mult):
        return Ratio(left.above + right.above, left.below + right.below, all(exact_sides))
    once = left.rounds_once and exact_sides[1]
    return Ratio(left.above + right.below, left.below + right.above, once)


def _is_short(literal: float) -> bool:
    """Whether this has so few binary digits that a product with a size is exact."""
    return abs(literal) < 2**24 and literal.as_integer_ratio()[1] <= 64


def _is_exact(part: Ratio) -> bool:
    """Whether a float holds the value exactly, as it does after a division by a power of two."""
    divisors = [d if isinstance(d, int) else syntax.number(d) for d in part.below]  # type: ignore[arg-type]
    return all(isinstance(d, int) and d > 0 and d.bit_count() == 1 for d in divisors)


def floor_of(found: Ratio) -> Code:
    above = chain("*", found.above or [1])
    return Code("a // b", a=above, b=chain("*", found.below)) if found.below else Code("a", a=above)


def ceil_of(found: Ratio) -> Code:
    """`(a + b - 1) // b`. Never `-(-a // b)`: ONNX rounds a negative quotient the other way."""
    if not found.below:
        return floor_of(found)
    above, below = chain("*", found.above or [1]), chain("*", found.below)
    literal = below if isinstance(below, int) else syntax.number(below)  # type: ignore[arg-type]
    if literal:
        return Code("(a + rest) // b", a=above, rest=literal - 1, b=below)
    return Code("(a + b - 1) // b", a=above, b=below)


def is_plain_quotient(node: ast.expr, facts: Facts) -> bool:
    """Whether this is an int, a root, or sums of ints over divisors that show no fraction."""
    if inner := facts.cast_of(node, *_FLOAT_CASTS, "math.sqrt", "numpy.sqrt"):
        return is_plain_quotient(inner, facts)
    literal, kind = syntax.number(node), facts.value(node).kind
    if literal is not None:
        return _is_short(literal)
    if isinstance(node, ast.Call) and facts.called_name(node) in ("_size_sqrt", "_size_float"):
        return is_plain_quotient(node.args[0], facts)
    if kind is Kind.INT or not isinstance(node, ast.BinOp):
        source = facts.definitions.assigned(node) if kind is Kind.FLOAT else None
        return is_plain_quotient(source, facts) if source else kind is not Kind.FLOAT
    if isinstance(node.op, ast.Pow):
        return syntax.number(node.right) == 0.5 and facts.value(node.left).kind is not Kind.FLOAT
    sides = node.left, node.right
    if isinstance(node.op, ast.Mult):
        whole = all(facts.value(side).kind is Kind.INT or syntax.number(side) for side in sides)
        return whole and all(is_plain_quotient(side, facts) for side in sides)
    nested = isinstance(node.op, ast.Div) and _divides(node.right)
    return not nested and all(is_plain_quotient(side, facts) for side in sides)


def _divides(node: ast.expr) -> bool:
    return any(isinstance(part, ast.Div) for part in ast.walk(node))


def in_double(node: ast.expr, facts: Facts) -> Hole:
    """The same arithmetic, which a trace then does in double precision as Python does."""
    if inner := facts.cast_of(node, *_FLOAT_CASTS):
        return in_double(inner, facts) if follows_size(inner, facts) else node
    if not follows_size(node, facts):
        return node
    symbol = syntax.SYMBOLS.get(type(node.op)) if isinstance(node, ast.BinOp) else None
    if symbol and isinstance(node, ast.BinOp) and facts.value(node).kind is not Kind.INT:
        left, right = in_double(node.left, facts), in_double(node.right, facts)
        return Code(f"a {symbol} b", a=left, b=right)
    return Code("_size_float(size)", size=node)


def symbolic(node: ast.AST, facts: Facts, *edits: Edit, assuming: str | None = None) -> Fix:
    """A fix after which `node` is a traced size."""
    use = python_use(node, facts)
    return fix(*edits, assuming=assuming or (use and f"{use} accepts a traced size"))

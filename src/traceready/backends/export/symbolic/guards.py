"""Spells a guard so that people can read it, and so that later proofs can use it."""

import math
from fractions import Fraction
from typing import Any

import sympy

from traceready.backends.export.symbolic.knowledge import Knowledge
from traceready.backends.export.symbolic.polynomials import factored, product_of, terms
from traceready.backends.export.symbolic.tables import table_of


def simplest(test: Any, known: Knowledge) -> list[Any]:
    """Tests that all hold exactly where this one does."""
    if isinstance(test := sympy.to_nnf(test, simplify=False), sympy.And):
        return [part for one in test.args for part in simplest(one, known)]
    if not (test.is_Relational and test.lhs.is_integer and test.rhs.is_integer):
        return [test]
    if test.is_Equality and len(test.free_symbols) > 1:
        if by_size := _factor_by_factor(known.normal(test.lhs), known.normal(test.rhs), known):
            return by_size
    if test.rhs.is_number:
        return [test]
    gap = terms(known.normal(test.lhs - test.rhs)).items()
    sides = ([p * c * sign for p, c in gap if c * sign > 0] for sign in (1, -1))
    return [test.func(*(sympy.Add(*side) for side in sides))]


def _factor_by_factor(a: Any, b: Any, known: Knowledge) -> list[Any] | None:
    """`h * w == 16 * (h // 4) * (w // 4)` needs each side to divide by 4, as neither can exceed."""
    (count, left), (other_count, right) = factored(a), factored(b)
    if any(len(factor.free_symbols) > 1 for factor in (*left, *right)):
        return None
    pairs, ratios = [], []
    for symbol in sorted((a - b).free_symbols, key=str):
        ours, theirs = (
            product_of(*(f for f in fs if symbol in f.free_symbols)) for fs in (left, right)
        )
        first, second = table_of(ours), table_of(theirs)
        if not (first and second and first.slope > 0 < second.slope):
            return None
        ratios.append(ratio := first.slope / second.slope)
        pairs.append((ours * ratio.denominator, theirs * ratio.numerator))
    if not count or math.prod(ratios) != Fraction(other_count, count):
        return None
    for ordered in (pairs, [pair[::-1] for pair in pairs]):
        if all(known.least(x) > 0 <= min(known.least(y), known.least(x - y)) for x, y in ordered):
            return [sympy.Eq(x, y) for x, y in ordered if x != y]
    return None

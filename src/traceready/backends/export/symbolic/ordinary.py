"""The answers that hold unless an axis has a length of 0 or 1.

torch's operators ask about those lengths to take shortcuts. The general way gives the same shape.
"""

import math
from collections.abc import Iterable
from functools import lru_cache
from typing import Any

import sympy

from traceready.backends.export.symbolic.knowledge import Knowledge, by_parts, surplus
from traceready.backends.export.symbolic.polynomials import factored, terms
from traceready.backends.export.symbolic.private import FloorDiv, Max

Lengths = frozenset[Any]
"""The irreducible factors of the lengths of some axes."""


def lengths_in(sizes: Iterable[Any], known: Knowledge) -> Lengths:
    """A factor is left out if its sign is not known."""
    found = set()
    for count, factors in (factored(known.reduced(size)) for size in sizes):
        if len(factors) == 1:
            found.add(factors[0] if count > 0 else -factors[0])
        else:
            found.update(one for f in factors for one in (f, -f) if known.least(one) >= 0)
    return frozenset(found)


@lru_cache(4096)
def ordinarily(test: Any, lengths: Lengths, known: Knowledge) -> bool | None:
    """The outcome of `test` where none of the `lengths` is 0 or 1. None if it turns elsewhere."""
    if isinstance(test, sympy.And | sympy.Or | sympy.Not):
        outcome = by_parts(test, lambda part: ordinarily(part, lengths, known))
    elif test.is_Relational and test.lhs.is_integer and test.rhs.is_integer:
        outcome = _compared(test, lengths, known)
    else:
        outcome = None
    proved = known.decide(test)
    return outcome if proved is None else proved


def _compared(test: Any, lengths: Lengths, known: Knowledge) -> bool | None:
    is_order = test.rel_op not in ("==", "!=")
    gap = known.normal(surplus(test) if is_order else test.lhs - test.rhs)
    while simpler := dict(_simplifications(gap, lengths, known)):
        gap = known.normal(gap.xreplace(simpler))
    gap = known.reduced(gap)
    if is_order:
        sign = _sign(gap, lengths, known) or _sign(gap + 1, lengths, known)
        return gap == 0 or sign > 0 if sign or gap.is_Integer else None
    if gap == 0 or _sign(gap, lengths, known):
        return bool((gap == 0) == (test.rel_op == "=="))
    return None


def _simplifications(gap: Any, lengths: Lengths, known: Knowledge) -> Iterable[tuple[Any, Any]]:
    for part in gap.atoms(Max, FloorDiv):
        first, *others = part.args
        if (
            first == 1
            and len(others) == 1
            and _times_lengths(known.reduced(others[0]), lengths) > 0
        ):
            yield part, others[0] if isinstance(part, Max) else sympy.Integer(0)


def _times_lengths(polynomial: Any, lengths: Lengths) -> int:
    """`k` if the polynomial is `k` times a product of lengths, and else 0."""
    count, factors = factored(polynomial)
    signs = ((factor in lengths) - (-factor in lengths) for factor in factors)
    return count * math.prod(signs) if factors else 0


def _sign(gap: Any, lengths: Lengths, known: Knowledge) -> int:
    """1 or -1, or 0 for a polynomial that may be 0."""
    count, factors = factored(gap)
    signs = (_above(f, lengths, known) - _above(-f, lengths, known) for f in factors)
    return ((count > 0) - (count < 0)) * math.prod(signs)


def _above(factor: Any, lengths: Lengths, known: Knowledge) -> bool:
    """Whether it is above 0, but for a length of 0 or 1."""
    for taken in {0, 1, max(0, -terms(factor).get(sympy.Integer(1), 0))}:
        if _times_lengths(factor + taken, lengths) >= max(taken, 1):
            return True
    return known.least(factor) > 0

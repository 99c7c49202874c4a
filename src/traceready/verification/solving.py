"""Find the sizes at which a condition of a graph stops holding, by evaluating it."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import pairwise

import sympy

from traceready.runtime.conditions import SizeCondition, Sizes

_SCAN = (*range(1, 130), *(int(130 * 1.1**n) for n in range(95)))
"""Every small size, and larger ones up to a million."""


def turning_points(condition: SizeCondition, sizes: Callable[[int], Sizes]) -> list[int]:
    """The numbers `n`, in order, for which it holds on only one of `sizes(n - 1)` and `sizes(n)`.

    Among large numbers it may miss some of a periodic condition.
    """
    points = set(_SCAN)
    for equality in condition.test.atoms(sympy.Eq, sympy.Ne):  # A scan would step over it.
        for order in (sympy.Lt, sympy.Gt):
            side = replace(condition, test=order(*equality.args, evaluate=False))
            points |= {n + by for n in _turns(side, sizes, _SCAN[128:]) for by in (-1, 0)}
    return list(_turns(condition, sizes, tuple(sorted(points))))


def _turns(
    condition: SizeCondition, sizes: Callable[[int], Sizes], points: tuple[int, ...]
) -> Iterator[int]:
    outcomes = [(n, condition.holds(sizes(n))) for n in points]
    for (low, before), (high, after) in pairwise(outcomes):
        if before != after:
            while high - low > 1:
                middle = (low + high) // 2
                low, high = (
                    (middle, high) if condition.holds(sizes(middle)) == before else (low, middle)
                )
            yield high

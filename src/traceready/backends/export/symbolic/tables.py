"""Exact answers about a formula in one size, found by listing its values.

A formula of sums, divisions by bounded numbers, `min`, `max` and comparisons settles into a pattern
that repeats, and that rises by the same amount each time. So a finite table covers every size.
"""

import math
from fractions import Fraction
from functools import lru_cache, reduce
from typing import Any, NamedTuple

import numpy
import sympy

from traceready.backends.export.symbolic.private import FloorDiv, Max, Min, Mod, PythonMod

SIZES = numpy.arange(8192)
LONGEST_PERIOD = 2048
"""Also the length of a table's tail, in which its pattern has settled."""

_LARGEST = 2**31
_COMBINED = {
    sympy.Add: numpy.add,
    sympy.And: numpy.logical_and,
    sympy.Or: numpy.logical_or,
}
_COMPARED = {
    sympy.Eq: numpy.equal,
    sympy.Ne: numpy.not_equal,
    sympy.Lt: numpy.less,
    sympy.Le: numpy.less_equal,
    sympy.Gt: numpy.greater,
    sympy.Ge: numpy.greater_equal,
}


class Table(NamedTuple):
    """From the tail on, the value at `n + period` is that at `n` plus `slope * period`."""

    values: Any
    slope: Fraction = Fraction(0)
    period: int = 1

    @property
    def tail(self) -> Any:
        return self.values[-LONGEST_PERIOD:]

    @property
    def ends_constant(self) -> bool:
        return not self.slope and bool((self.tail == self.tail[0]).all())


@lru_cache(256)
def table_of(formula: Any) -> Table | None:
    """The table of a number or a test in one symbol. None if it is of another kind."""
    if formula.is_Symbol:
        return Table(SIZES, Fraction(1))
    if formula.is_Integer:
        return Table(numpy.full_like(SIZES, int(formula))) if abs(formula) < _LARGEST else None
    parts = [table for table in map(table_of, formula.args) if table]
    if not parts or len(parts) < len(formula.args):
        return None
    table = _combined(formula, parts, math.lcm(*(part.period for part in parts)))
    is_usable = table and table.period <= LONGEST_PERIOD and abs(table.values).max() < _LARGEST
    return table if is_usable else None


def _combined(formula: Any, parts: list[Table], period: int) -> Table | None:
    kind, first, last = type(formula), parts[0], parts[-1]
    values = [part.values for part in parts]
    if kind in _COMBINED:
        slope = sum((part.slope for part in parts), Fraction(0))
        return Table(reduce(_COMBINED[kind], values), slope, period)
    if kind is sympy.Not:
        return first._replace(values=~first.values)
    if kind is sympy.Mul:
        return reduce(_product, parts[1:], first)  # type: ignore[arg-type]
    if kind in (FloorDiv, Mod, PythonMod):
        if not last.ends_constant or last.values[1:].min() <= 0:
            return None
        divisor, divisors = int(last.values[-1]), numpy.maximum(last.values, 1)
        period *= (first.slope * period / divisor).denominator
        if kind is FloorDiv:
            return Table(first.values // divisors, first.slope / divisor, period)
        return Table(first.values % divisors, Fraction(0), period)
    if not all(_have_parted(a, b) for a in parts for b in parts):
        return None
    if kind in _COMPARED:
        return Table(_COMPARED[kind](first.values, last.values), Fraction(0), period)
    if kind in (Max, Min):
        choose, choose_each = (max, numpy.maximum) if kind is Max else (min, numpy.minimum)
        return Table(reduce(choose_each, values), choose(part.slope for part in parts), period)
    return None


def _product(a: Table | None, b: Table) -> Table | None:
    if a is None or (a.slope and not b.ends_constant) or (b.slope and not a.ends_constant):
        return None
    if int(abs(a.values).max()) * int(abs(b.values).max()) >= _LARGEST:
        return None
    slope = a.slope * int(b.values[-1]) + b.slope * int(a.values[-1])
    return Table(a.values * b.values, slope, math.lcm(a.period, b.period))


def _have_parted(a: Table, b: Table) -> bool:
    """Whether the steeper of two formulas is ahead for good."""
    return a.slope <= b.slope or bool((a.tail > b.tail).all())


def within(table: Table | None, allowed: Table) -> Any:
    """The values at the allowed sizes, or None if the table does not cover all their patterns."""
    if table is None or math.lcm(table.period, allowed.period) > LONGEST_PERIOD:
        return None
    values = table.values[allowed.values]
    return values if len(values) else None


def plainly(test: Any, allowed: Table) -> Any:
    """A test in one symbol as people write it, such as `n >= 9` or `n % 4 == 0`, if it has one."""
    (size,), table = test.free_symbols, table_of(test)
    outcomes = within(table, allowed)
    if table is None or outcomes is None or outcomes.all() or not outcomes.any():
        return test
    sizes = SIZES[allowed.values]
    yes, no = (int(sizes[outcomes][0]), int(sizes[~outcomes][0]))
    forms = [size >= yes, size <= no - 1, sympy.Eq(size, yes), sympy.Ne(size, no)]
    for step in sympy.divisors(table.period)[:-1]:
        count = table.period // step
        rest = Mod(FloorDiv(size, step), count)
        forms += [sympy.Eq(rest, yes // step % count), sympy.Ne(rest, no // step % count)]
    same = (f for f in forms if numpy.array_equal(within(table_of(f), allowed), outcomes))
    return next(same, test)


def as_one_quotient(polynomial: Any) -> Any:
    """A sum in one symbol as `a * ((n + b) // c) + d`, if it is one. So is `n - n // 2`."""
    table = table_of(polynomial) if len(polynomial.free_symbols) == 1 else None
    if table is None or table.period == 1:
        return polynomial
    steps = numpy.flatnonzero(numpy.diff(table.values[1:])) + 2  # No size is 0.
    if len(steps) < 2:
        return polynomial
    (size,), first, period = polynomial.free_symbols, int(steps[0]), int(steps[1] - steps[0])
    offset, rise = -first % period, int(table.values[first] - table.values[1])
    start = int(table.values[1]) - rise * ((1 + offset) // period)
    if not numpy.array_equal(table.values[1:], start + rise * ((SIZES[1:] + offset) // period)):
        return polynomial
    whole = FloorDiv(size + offset, sympy.Integer(period), evaluate=False) if period > 1 else size
    return start + rise * whole


def as_steps(test: Any, a: Any, b: Any) -> Any:
    """`a if test else b` as a sum of quotients, if all are in one symbol and repeat from 0 on."""
    symbols = sympy.Tuple(test, a, b).free_symbols
    choice, yes, no = map(table_of, (test, a, b)) if len(symbols) == 1 else (None,) * 3
    if not (choice and yes and no and yes.slope == no.slope):
        return None
    values = numpy.where(choice.values, yes.values, no.values)
    period, rises = math.lcm(choice.period, yes.period, no.period), numpy.diff(values)
    if period > LONGEST_PERIOD or not numpy.array_equal(rises[period:], rises[:-period]):
        return None
    (size,), result = symbols, sympy.Integer(int(values[0]))
    for step in sympy.divisors(period):  # Whatever rises at least that often comes out first.
        for offset in range(step):
            same = rises[step - 1 - offset : period : step]
            rise = int(numpy.median(same)) if same.all() else 0
            result += rise * FloorDiv(size + offset, sympy.Integer(step), evaluate=False)
            same -= rise
    return result

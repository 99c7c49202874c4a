"""What can be proved about sizes, given some facts. Each answer holds at every size."""

import math
from collections.abc import Callable, Iterable, Iterator
from functools import cache, cached_property
from typing import Any

import sympy

from traceready.backends.export.symbolic import private, tables
from traceready.backends.export.symbolic.polynomials import (
    cancelled,
    factored,
    parts,
    product_of,
    quotient,
    substituted,
    terms,
    variables,
)
from traceready.backends.export.symbolic.private import FloorDiv, Max, Min, Mod, PythonMod
from traceready.backends.export.symbolic.tables import Table, table_of

_MOST_TERMS, _MOST_FACTORED = 32, 8


def by_parts(test: Any, decide: Callable[[Any], bool | None]) -> bool | None:
    """The outcome of `and`, `or` or `not`, from those of its operands. None is unknown."""
    outcomes = list(map(decide, test.args))
    if isinstance(test, sympy.Not):
        return None if outcomes[0] is None else not outcomes[0]
    decisive = isinstance(test, sympy.Or)
    return decisive if decisive in outcomes else None if None in outcomes else not decisive


def surplus(test: Any) -> Any:
    """For a comparison by order, a number that is not negative exactly where it holds."""
    return test.gts - test.lts - int(test.rel_op in "<>")


def _spread(test: Any) -> Any:
    """`max(a, b) <= 0` as `a <= 0 and b <= 0`, and likewise for `min` and the other orders."""
    if isinstance(test, sympy.And):
        return sympy.And(*map(_spread, test.args))
    is_order = test.is_Relational and test.rel_op not in ("==", "!=")
    if not (is_order and isinstance(test.lhs, Max | Min) and test.rhs.is_Integer):
        return test
    needs_each = isinstance(test.lhs, Max) == ("<" in test.rel_op)
    cases = (_spread(test.func(arg, test.rhs)) for arg in test.lhs.args)
    return sympy.And(*cases) if needs_each else sympy.Or(*cases)


def _is_opaque(variable: Any) -> bool:
    """Whether it is a quotient by another size, of which less is known than of the remainder."""
    if not isinstance(variable, FloorDiv) or variable.args[0] == 1 or variable.args[1].is_Integer:
        return False
    return len(variable.free_symbols) > 1 or table_of(variable) is None


class Knowledge:
    """Proves and simplifies. Facts are sympy tests; each symbol is a size, and so at least 1."""

    def __init__(self, facts: Iterable[Any] = ()) -> None:
        plain = (_spread(sympy.to_nnf(fact, simplify=False)) for fact in facts)
        self.facts = tuple(part for fact in plain for part in sympy.And.make_args(fact))
        self.normal: Callable[[Any], Any] = cache(self._normal)
        """The one spelling of a formula."""
        self.decide: Callable[[Any], bool | None] = cache(self._decide)
        """The outcome of a test, or None if it is not known to have just one."""
        self.assuming: Callable[[Any], Knowledge] = cache(self._assuming)
        self.allowed: Callable[[Any], Table] = cache(self._allowed)
        """For each value of a symbol, whether the facts admit it."""
        self._least = cache(self._find_least)

    def _assuming(self, fact: Any) -> "Knowledge":
        return Knowledge((*self.facts, fact))

    def are_equal(self, a: Any, b: Any) -> bool:
        gap = self.reduced(self.normal(sympy.sympify(a - b)))
        return bool(gap == 0 or self.least(gap) >= 0 <= self.least(-gap))

    def _normal(self, formula: Any) -> Any:
        if formula.is_Atom or not isinstance(formula, sympy.Expr):
            return formula
        args = list(map(self.normal, formula.args))
        if formula.is_integer and all(arg.is_integer for arg in args):
            whole = self._of_integers(formula, args)
            return whole if whole.is_Atom else tables.as_one_quotient(whole)
        if fraction := private.rounded_fraction(formula, self._as_integer):
            top, bottom, rounding = fraction
            if self._as_integer(top, bottom) is not None:
                return self._as_integer(top, bottom)
            if rounding is math.floor or (
                rounding is math.trunc and self._are_natural(top, bottom)
            ):
                return self._quotient(top, bottom)
            if rounding is math.ceil and self._are_natural(bottom):
                return self._quotient(top + bottom - 1, bottom)
        return formula

    def _as_integer(self, top: Any, bottom: Any) -> Any:
        """`top / bottom`, if that is a whole number at every size."""
        top, bottom = cancelled(*(self.reduced(self.normal(one)) for one in (top, bottom)))
        return top if bottom == 1 else None

    def _are_natural(self, *numbers: Any) -> bool:
        return all(self.least(self.normal(number)) >= 0 for number in numbers)

    def _of_integers(self, formula: Any, args: list[Any]) -> Any:
        if formula.is_Add:
            return sympy.Add(*args)
        if formula.is_Mul:
            return product_of(*args)
        if formula.is_Pow and args[1].is_Integer:
            return product_of(*[args[0]] * int(args[1]))
        if isinstance(formula, FloorDiv):
            return self._quotient(*args)
        if isinstance(formula, Mod | PythonMod):
            whole = self._quotient(*args)
            if args[1].is_Integer or not any(map(_is_opaque, variables(whole))):
                return args[0] - product_of(args[1], whole)
        if isinstance(formula, Max | Min):
            sign = 1 if isinstance(formula, Max) else -1
            for arg in list(args):
                if any(self.least(sign * (one - arg)) >= 0 for one in args if one is not arg):
                    args.remove(arg)
            return formula.func(*args, evaluate=False) if len(set(args)) > 1 else args[0]
        return formula.func(*args)

    def _quotient(self, top: Any, bottom: Any) -> Any:
        top, bottom = self.normal(top), self.normal(bottom)
        whole = None if bottom.is_Integer else self._as_integer(top, bottom)
        if whole is not None or bottom.is_Integer:
            return quotient(top, bottom) if whole is None else whole
        whole = quotient(self.reduced(top), self.reduced(bottom))
        return substituted(whole, {one: tables.as_one_quotient(one) for one in variables(whole)})

    @cached_property
    def _gaps(self) -> list[Any]:
        """Polynomials that the facts say are not negative."""
        orders = (fact for fact in self.facts if fact.is_Relational and fact.rel_op != "!=")
        gaps = [(f.lhs - f.rhs, f.rhs - f.lhs) if f.is_Equality else (surplus(f),) for f in orders]
        return [_NOTHING.normal(gap) for pair in gaps for gap in pair if gap.is_integer]

    @cached_property
    def _equations(self) -> dict[Any, Any]:
        """What the facts let one write for a variable, such as `4 * (h // 4)` for `h`."""
        found: dict[Any, Any] = {}
        for gap in (gap for gap in self._gaps if -gap in self._gaps):
            gap = substituted(gap, found)
            for product, count in sorted(terms(gap).items(), key=lambda term: str(term[0])):
                rest = product - gap * count
                if abs(count) == 1 and parts(product) == [product] != [1]:
                    if product not in variables(rest):
                        found = {k: substituted(v, {product: rest}) for k, v in found.items()}
                        found[product] = rest
                        break
        return found

    def reduced(self, polynomial: Any) -> Any:
        """The polynomial in as few variables as the known equations allow."""
        is_affected = self._equations and polynomial.is_integer
        return substituted(polynomial, self._equations) if is_affected else polynomial

    def _allowed(self, symbol: Any) -> Table:
        allowed = Table(tables.SIZES >= 1)
        for table in (table_of(fact) for fact in self.facts if fact.free_symbols == {symbol}):
            period = math.lcm(allowed.period, table.period) if table else math.inf
            if table and period <= tables.LONGEST_PERIOD:
                allowed = Table(allowed.values & table.values, period=int(period))
        return allowed

    def _listed(self, formula: Any) -> Any:
        """The values of a formula in one symbol, up to where they repeat. None for any other."""
        symbols = formula.free_symbols
        return (
            tables.within(table_of(formula), self.allowed(*symbols)) if len(symbols) == 1 else None
        )

    def _decide(self, test: Any) -> bool | None:
        if test in (sympy.true, sympy.false):
            return bool(test)
        for outcome, claim in ((True, test), (False, sympy.Not(test))):
            if _spread(sympy.to_nnf(claim, simplify=False)) in self.facts:
                return outcome
        if (outcomes := self._listed(test)) is not None:
            return None if outcomes.any() != outcomes.all() else bool(outcomes[0])
        if isinstance(test, sympy.And | sympy.Or | sympy.Not):
            return by_parts(test, self.decide)
        if not (test.is_Relational and test.lhs.is_integer and test.rhs.is_integer):
            return None
        if test.rel_op in ("==", "!="):
            gap = self.normal(test.lhs - test.rhs)
            if self.least(gap) > 0 or self.least(-gap) > 0:
                return bool(test.rel_op == "!=")
            return bool(test.rel_op == "==") if self.are_equal(gap, 0) else None
        gap = self.normal(surplus(test))
        return True if self.least(gap) >= 0 else False if self.least(-gap) > 0 else None

    def least(self, polynomial: Any) -> float:
        """A lower bound of a polynomial in its normal form."""
        own = terms(polynomial).keys() - {1}
        related = (gap for gap in self._gaps if not own.isdisjoint(terms(gap)))
        wide = [gap for gap in related if len(gap.free_symbols) > 1 or table_of(gap >= 0) is None]
        forms = {polynomial, self.reduced(polynomial), *(polynomial - gap for gap in wide)}
        return max(map(self._least, forms))

    def _find_least(self, polynomial: Any) -> float:
        if polynomial.is_Integer:
            return int(polynomial)
        if not polynomial.is_integer or len(terms(polynomial)) > _MOST_TERMS:
            return -math.inf
        if (values := self._listed(polynomial)) is not None and (table := table_of(polynomial)):
            falls = table.slope < 0 and self.allowed(*polynomial.free_symbols).tail.any()
            return -math.inf if falls else int(values.min())
        return max(self._bounds(polynomial), default=-math.inf)

    def _bounds(self, polynomial: Any) -> Iterator[float]:
        found = terms(polynomial)
        groups: dict[frozenset[Any], Any] = {}
        for product, count in found.items():
            key = frozenset(product.free_symbols)
            groups[key] = groups.get(key, 0) + product * count
        if len(groups) > 1:
            yield sum(map(self._least, groups.values()))
        if extreme := next((one for one in found if isinstance(one, Max | Min)), None):
            rest, count = polynomial - extreme * found[extreme], found[extreme]
            cases = (self._least(rest + count * arg) for arg in extreme.args)
            yield max(cases) if (count > 0) == isinstance(extreme, Max) else min(cases)
        elif polynomial.is_Symbol or variables(polynomial) in ({polynomial}, {-polynomial}):
            yield self._least_of_one(polynomial)
        elif -math.inf not in (lows := {v: self._least(v) for v in variables(polynomial)}).values():
            shifted = terms(substituted(polynomial, {v: v + int(low) for v, low in lows.items()}))
            if all(count > 0 or product == 1 for product, count in shifted.items()):
                yield shifted.get(sympy.Integer(1), 0)
            elif len(found) == 1 and min(lows.values()) >= 0:
                ((product, count),) = found.items()
                highs = [-self._least(-part) for part in parts(product)]
                yield 0 if 0 in highs else count * math.prod(highs)
            elif len(found) <= _MOST_FACTORED and len((split := factored(polynomial))[1]) > 1:
                signs = [(self._least(f) >= 0) - (self._least(-f) >= 0) for f in split[1]]
                yield 0 if split[0] * math.prod(signs) > 0 else -math.inf

    def _least_of_one(self, variable: Any) -> float:
        """For a variable that has no table, or its negative."""
        if isinstance(variable, FloorDiv) and variable.args[1].is_Integer:
            top = self._least(variable.args[0])
            return top if top == -math.inf else top // int(variable.args[1])
        if isinstance(variable, FloorDiv):
            return 0 if min(map(self._least, variable.args)) >= 0 else -math.inf
        return 1 if variable.is_positive else 0 if variable.is_nonnegative else -math.inf


_NOTHING = Knowledge()

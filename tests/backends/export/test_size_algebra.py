"""Each rewritten formula and each proof is compared with plain Python, on many sizes."""

import itertools
import math
import operator
import random

import pytest
import sympy
from torch.utils._sympy.functions import CeilToInt, FloatTrueDiv, IntTrueDiv, ToFloat, TruncToInt

from traceready.backends.export.symbolic import tables
from traceready.backends.export.symbolic.guards import simplest
from traceready.backends.export.symbolic.knowledge import Knowledge
from traceready.backends.export.symbolic.ordinary import lengths_in, ordinarily
from traceready.backends.export.symbolic.private import FloorDiv, Max, Min, Mod, PythonMod
from traceready.backends.export.symbolic.sizes import either

pytestmark = pytest.mark.sampled

h, w, b = sympy.symbols("h w b", integer=True, positive=True)
VALUES = [*range(1, 20), 31, 32, 97, 224, 5000, 9001, 70_001]
POINTS = [dict(zip((h, w), pair, strict=True)) for pair in itertools.product(VALUES, repeat=2)]
PYTHON = {
    sympy.Add: lambda *terms: sum(terms),
    sympy.Mul: lambda *factors: math.prod(factors),
    sympy.Pow: operator.pow,
    sympy.Eq: operator.eq,
    sympy.Ne: operator.ne,
    sympy.Lt: operator.lt,
    sympy.Le: operator.le,
    sympy.Gt: operator.gt,
    sympy.Ge: operator.ge,
    sympy.And: lambda *tests: all(tests),
    sympy.Or: lambda *tests: any(tests),
    sympy.Not: operator.not_,
    FloorDiv: operator.floordiv,
    Mod: operator.mod,
    PythonMod: operator.mod,
    Max: max,
    Min: min,
}


def value(formula, point):
    if formula.is_Atom:
        return (
            point[formula]
            if formula.is_Symbol
            else int(formula)
            if formula.is_Integer
            else bool(formula)
        )
    return PYTHON[formula.func](*(value(arg, point) for arg in formula.args))


def some_formula(rng, symbols, depth=3):
    if not depth or rng.random() < 0.15:
        return rng.choice([*symbols, *symbols, sympy.Integer(rng.choice([1, 2, 3, 4, 7, 9000]))])
    left, right = (some_formula(rng, symbols, depth - 1) for _ in range(2))
    step = sympy.Integer(rng.choice([2, 3, 4, 8]))
    return rng.choice(
        [
            lambda: left + right,
            lambda: left - right,
            lambda: left * right,
            lambda: left * step,
            lambda: FloorDiv(left, step, evaluate=False),
            lambda: FloorDiv(left * right, rng.choice(symbols), evaluate=False),
            lambda: PythonMod(left, step, evaluate=False),
            lambda: left + PythonMod(-left, step, evaluate=False),
            lambda: PythonMod(left, Min(rng.choice(symbols), step), evaluate=False),
            lambda: Max(left, right, evaluate=False),
            lambda: Min(left, right, evaluate=False),
        ]
    )()


def some_test(rng, symbols):
    while True:
        sides = (Knowledge().normal(some_formula(rng, symbols, 2)) for _ in range(2))
        test = rng.choice([sympy.Eq, sympy.Ne, sympy.Lt, sympy.Ge])(*sides)
        if test.free_symbols:
            return test


def some_case(seed):
    """Knowledge with up to two facts, and the points at which those hold."""
    rng = random.Random(seed)
    symbols = [h] if seed % 2 else [h, w]
    facts = [some_test(rng, symbols) for _ in range(rng.randrange(3))]
    points = [p for p in POINTS if (seed % 2 == 0 or p[w] == 1) and all(value(f, p) for f in facts)]
    return rng, symbols, Knowledge(facts), rng.sample(points, min(len(points), 120))


@pytest.mark.parametrize("seed", range(60))
def test_a_normal_form_has_the_same_values_and_stays_above_its_bound(seed):
    rng, symbols, known, points = some_case(seed)
    for formula in (some_formula(rng, symbols) for _ in range(5)):
        normal = known.normal(formula)
        least = known.least(normal)
        for point in points:
            assert value(formula, point) == value(normal, point) >= least, (formula, normal, point)


@pytest.mark.parametrize("seed", range(60))
def test_what_is_proved_holds_and_a_choice_has_the_value_of_its_arm(seed):
    rng, symbols, known, points = some_case(seed)
    for test in (some_test(rng, symbols) for _ in range(4)):
        yes, no = (known.normal(some_formula(rng, symbols, 2)) for _ in range(2))
        outcome, choice = known.decide(test), either(test, yes, no, known)
        parts, is_in_one = simplest(test, known), len(test.free_symbols) == 1
        plain = tables.plainly(test, known.allowed(*test.free_symbols)) if is_in_one else test
        for point in points:
            holds = value(test, point)
            assert outcome in (None, holds), (test, point)
            assert all(value(part, point) for part in parts) == holds, (test, parts, point)
            assert value(plain, point) == holds, (test, plain, point)
            assert value(choice, point) == value(yes if holds else no, point), (test, choice, point)


@pytest.mark.parametrize("seed", range(40))
def test_an_ordinary_answer_holds_wherever_the_lengths_are_above_one(seed):
    rng, symbols, known, points = some_case(seed)
    sizes = [known.normal(some_formula(rng, symbols, 2)) for _ in range(2)]
    lengths = lengths_in(sizes, known)
    product = sizes[0] * sizes[1]
    tests = [sympy.Eq(product, sizes[0]), product > sizes[1], sizes[0] < 2, some_test(rng, symbols)]
    for test in (test for test in tests if test.free_symbols):
        for point in (p for p in points if all(value(one, p) > 1 for one in (*lengths, *sizes))):
            assert ordinarily(test, lengths, known) in (None, value(test, point)), (test, point)


def padded(size, step):
    return size + PythonMod(step - Mod(size, step), step)


WINDOWS = b * FloorDiv(padded(h, 4), 4) * FloorDiv(padded(w, 4), 4)
PER_IMAGE = FloatTrueDiv(IntTrueDiv(padded(h, 4) * padded(w, 4), 4), sympy.Float(4))


@pytest.mark.parametrize(
    ("formula", "plain"),
    [
        (padded(h, 4), 4 * FloorDiv(h + 3, 4)),
        (Mod(padded(FloorDiv(h, 4), 7), 7), 0),
        (FloorDiv(h + Mod(h, 2), 2), FloorDiv(h + 1, 2)),
        (CeilToInt(IntTrueDiv(h, 2)), FloorDiv(h + 1, 2)),
        (TruncToInt(FloatTrueDiv(ToFloat(WINDOWS), PER_IMAGE)), b),
        (padded(h, Min(h, 4)), Min(h, 4) * FloorDiv(h + 3, 4)),
        (Min(h, padded(h, 8)), h),
    ],
)
def test_the_formulas_of_window_attention_become_plain(formula, plain):
    assert Knowledge().normal(formula) == plain


def test_a_threshold_beyond_the_table_is_not_taken_for_a_constant():
    assert Knowledge().decide(h < 1_000_000) is None
    assert Knowledge([h <= 1_000_000]).decide(h < 1_000_001) is True


def test_products_that_can_only_be_equal_factor_by_factor():
    rows, columns = FloorDiv(h, 4), FloorDiv(w, 2)
    parts = simplest(sympy.Eq(3 * b * h * w, 24 * b * rows * columns), Knowledge())
    assert parts == [sympy.Eq(h, 4 * rows), sympy.Eq(w, 2 * columns)]
    mixed = sympy.Eq(2 * h * columns, 4 * rows * w)  # One may make up for the other.
    assert len(simplest(mixed, Knowledge())) == 1

"""The symbolic sizes of one trace: what is known of them, and who answers questions on them."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import sympy

from traceready.backends.export.symbolic import private, tables
from traceready.backends.export.symbolic.guards import simplest
from traceready.backends.export.symbolic.knowledge import Knowledge
from traceready.backends.export.symbolic.private import (
    Max,
    Min,
    example_of,
    formula_of,
    is_from_shapes,
)
from traceready.runtime import overridden

Answer = Callable[[Any, Any], Any]
"""Given a formula and its value in the example, the value to go on with."""

_KEPT = "traceready_facts"


class Sizes:
    """While `in_use`, formulas keep their normal form, and what can be proved needs no guard."""

    least_limit = 3
    """The least lower bound of a range that holds. Export assumes one of 2, and never checks it."""

    def __init__(self, env: Any, fakes: Any) -> None:
        self.env, self.fakes = env, fakes
        self.on_guard: Callable[[], None] = lambda: None
        """Called just before a test becomes a guard."""
        self._answer: Answer | None = None
        self._enforced: list[Any] = vars(env).setdefault(_KEPT, [])
        self._known, self._count = Knowledge(), -1

    @property
    def known(self) -> Knowledge:
        """The guards so far, the declared ranges, and what operators enforce by themselves."""
        if self._count != (count := self._count_of_facts()):
            guards = (guard.expr for guard in self.env.guards)
            facts = (*guards, *private.declared_limits(self.env, self.least_limit), *self._enforced)
            self._known, self._count = Knowledge(filter(is_from_shapes, facts)), count
            private.forget_formulas(self.env)
        return self._known

    def _count_of_facts(self) -> int:
        return len(self.env.guards) + len(self._enforced)

    def is_sure(self, test: Any) -> bool:
        """Whether a truth value is true at every size."""
        return is_from_shapes(formula := formula_of(test)) and bool(self.known.decide(formula))

    def learn(self, test: Any) -> None:
        """Note what an operator in the graph refuses to run without."""
        if not self.known.decide(test):
            self._enforced.append(test)

    @contextmanager
    def in_use(self) -> Iterator[None]:
        with private.not_size_oblivious(), self.installed():
            yield

    @contextmanager
    def installed(self) -> Iterator[None]:
        """The part of `in_use` that changes nothing outside this trace's record of sizes."""
        with (
            private.formulas_respelled(self.env, self._respelled),
            private.questions_answered(self.env, self._value),
            private.proofs_by(self.env, lambda test: self.known.decide(test)),
        ):
            yield

    def answered_by(self, answer: Answer | None) -> Any:
        """For a while, have `answer` reply to each question, with no guard."""
        return overridden(self, _answer=answer)

    def as_in_the_example(self) -> Any:
        """For a step whose result is the same whatever the answers are."""
        return self.answered_by(lambda formula, example: example)

    @property
    def is_in_operator(self) -> bool:
        return self._answer is not None

    def _respelled(self, formula: Any) -> Any:
        is_size = isinstance(formula, sympy.Expr) and formula.is_integer
        return self.known.normal(formula) if is_size and is_from_shapes(formula) else formula

    def _value(self, number: Any, torchs_way: Callable[[], Any]) -> Any:
        formula, example = formula_of(number), example_of(number)
        if not formula.free_symbols:
            return example
        if self._answer:
            return self._answer(formula, example)
        if private.may_be_empty(formula, self.env):
            self.on_guard()
            return torchs_way()
        self.require(formula, example)
        return example

    def require(self, formula: Any, value: Any) -> None:
        """Guard that a formula has this value, which is the example's, unless it always has."""
        test = as_test(formula, value)
        for part in () if self.known.decide(test) else simplest(test, self.known):
            if not self.known.decide(part):
                self.on_guard()
                if len(part.free_symbols) == 1:
                    part = tables.plainly(part, self.known.allowed(*part.free_symbols))
                private.add_guard(self.env, part)


def as_test(formula: Any, value: Any) -> Any:
    """The test that a number or a truth value has this value."""
    if isinstance(formula, sympy.Expr):
        return sympy.Eq(formula, value)
    return formula if value else sympy.Not(formula)


def indicator(test: Any, known: Knowledge) -> Any:
    """A formula that is 1 where the test holds, and 0 elsewhere."""
    if (outcome := known.decide(test)) is not None:
        return sympy.Integer(outcome)
    if isinstance(test, sympy.And | sympy.Or):
        extreme = Min if isinstance(test, sympy.And) else Max
        return known.normal(extreme(*(indicator(part, known) for part in test.args)))
    if isinstance(test, sympy.Not):
        return 1 - indicator(test.args[0], known)
    if test.rel_op == "==":
        return 1 - indicator(sympy.Not(test), known)
    if test.rel_op == "!=":
        excess = Max(test.lhs - test.rhs, test.rhs - test.lhs, evaluate=False)
    else:
        excess = Max(test.gts - test.lts + int("=" in test.rel_op), 0, evaluate=False)
    return known.normal(Min(excess, 1, evaluate=False))


def either(test: Any, a: Any, b: Any, known: Knowledge) -> Any:
    """A formula for `a if test else b`, with no test in it where a plain one will do."""
    yes, no = known.assuming(test), known.assuming(sympy.Not(test))
    for candidate in map(known.normal, _candidates(test, a, b)):
        if yes.are_equal(candidate, a) and no.are_equal(candidate, b):
            return candidate
    return known.normal(b + indicator(test, known) * (a - b))


def _candidates(test: Any, a: Any, b: Any) -> Iterator[Any]:
    yield from (a, b, Max(a, b, evaluate=False), Min(a, b, evaluate=False))
    if (steps := tables.as_steps(test, a, b)) is not None:
        yield steps
    for step in sorted({abs(number) for number in test.atoms(sympy.Integer)} - {0, 1}):
        yield from (private.PythonMod(a, step), private.PythonMod(b, step))
    for part in sorted(test.atoms(sympy.Rel), key=str) if (a - b).is_Integer else ():
        for base in (a, b):
            yield from (base + sign * (a - b) * (part.lhs - part.rhs) for sign in (1, -1))

"""Runs both arms of a branch on a size, and merges what they give. See `rewriting.py`.

Where that cannot be done, the test becomes a guard, as it would have without this.
"""

import builtins
import operator
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from contextvars import ContextVar
from functools import reduce
from types import FrameType
from typing import Any, Self

import sympy
import torch
from torch import nn

from traceready.backends.export.symbolic import private
from traceready.backends.export.symbolic.arms import Arm, Refused, may_divide_by_zero
from traceready.backends.export.symbolic.merging import Merger, Unlike
from traceready.backends.export.symbolic.optional import Optional, opened
from traceready.backends.export.symbolic.private import example_of, formula_of
from traceready.backends.export.symbolic.recording import Recording
from traceready.backends.export.symbolic.sizes import as_test
from traceready.backends.export.symbolic.snapshot import Snapshot, fill
from traceready.log import swallowed
from traceready.runtime import quiet
from traceready.runtime.reachable import is_a

CURRENT: ContextVar[Recording | None] = ContextVar("recording", default=None)

RESULT = "traceready_result"
"""The variable that holds what an arm returns."""
ARGUMENT = "traceready_argument"
"""How the variables start that only carry an argument out of a branch."""


def _open(value: Any) -> Any:
    """`value` as a symbolic truth value, if its outcome varies with the sizes. Else None."""
    recording = CURRENT.get()
    if not recording or type(value) not in (torch.SymBool, torch.SymInt):
        return None
    sizes = recording.sizes
    if sizes.is_in_operator or not recording.recorder.is_active:
        return None
    test = value != 0 if isinstance(value, torch.SymInt) else value
    formula = formula_of(test)
    is_whole = all(side.is_integer for part in formula.atoms(sympy.Rel) for side in part.args)
    is_open = is_whole and sizes.is_from_shapes(formula) and sizes.known.decide(formula) is None
    return test if is_open else None


def negated(value: Any) -> Any:
    return not value if (test := _open(value)) is None else torch.sym_not(test)


def joined(is_or: bool, is_test: bool, *operands: Callable[[], Any]) -> Any:
    """`or`, or else `and`, in which an open operand does not settle whether the next is read.

    Unless it `is_test`, the result is symbolic only if the last operand is, as in Python.
    """
    tests: list[Any] = []
    for operand in operands:
        try:
            value = operand()
        except Exception as error:
            if not any(bool(test) == is_or for test in tests):
                raise
            swallowed("an operand that the example does not reach", error)
            return is_or
        if (test := _open(value)) is not None:
            tests.append(test)
            continue
        is_plain = type(value) in (bool, int, type(None)) or (
            isinstance(value, torch.SymBool | torch.SymInt) and example_of(value) is not None
        )
        if not is_test and operand is operands[-1]:
            is_plain = value is is_or
        while tests and not is_plain:
            if bool(tests.pop(0)) == is_or:
                return is_or
        if (operand is operands[-1] and not tests) or bool(value) == is_or:
            return value
    return reduce(operator.or_ if is_or else operator.and_, tests)


def _are_sizes(values: Any) -> bool:
    """Whether this is a tuple or a list of whole numbers and truth values."""
    kinds = (int, bool, torch.SymInt, torch.SymBool)
    return type(values) in (tuple, list, torch.Size) and all(type(v) in kinds for v in values)


def _thunks(values: Any) -> Iterator[Callable[[], Any]]:
    return ((lambda value=value: value) for value in values)


def compared(is_equal: bool, a: Any, b: Any) -> Any:
    """`a == b`, or else `a != b`. Two shapes make one test, and not one for each axis."""
    if _are_sizes(a) and _are_sizes(b) and len(a) == len(b) > 0:
        if isinstance(a, list) == isinstance(b, list):
            return joined(
                not is_equal, True, *_thunks(map(operator.eq if is_equal else operator.ne, a, b))
            )
    return a == b if is_equal else a != b


def reduced(function: Any, *args: Any) -> Any:
    """A call of `min`, `max`, `any` or `all`, which compares no sizes."""
    name = getattr(function, "__name__", None) or getattr(
        getattr(function, "keywords", {}).get("real_callable"), "__name__", ""
    )  # Export wraps `min` and `max`.
    if CURRENT.get() and function is vars(builtins).get(name):
        values = args[0] if len(args) == 1 else args
        if name in ("min", "max") and _are_sizes(values) and torch.SymInt in map(type, values):
            return reduce(torch.sym_min if name == "min" else torch.sym_max, values)
        if name in ("any", "all") and _are_sizes(values) and values:
            return negated(negated(joined(name == "any", True, *_thunks(values))))
    return function(*args)


def quantified(function: Any, tests: Iterator[Any]) -> Any:
    """`any` or `all` of a generator of comparisons, which is read on while they are open."""
    if function is not any and function is not all:
        return function(tests)
    is_or, seen = function is any, []
    for value in tests:
        if (test := _open(value)) is not None:
            seen.append(test)
        elif bool(value) == is_or:
            return is_or
    return reduce(operator.or_ if is_or else operator.and_, seen) if seen else not is_or


def is_none(value: Any) -> Any:
    return torch.sym_not(value.is_given) if type(value) is Optional else value is None


def settled(value: Any) -> Any:
    """A test that can be asked again: open, or else a bool."""
    return bool(value) if (test := _open(value)) is None else test


def chosen(test: Any, then: Callable[[], Any], otherwise: Callable[[], Any]) -> Any:
    """`then() if test else otherwise()`."""
    for fork in Fork(test, (RESULT,), sys._getframe(1)):
        if fork.is_over:
            return fork.values[RESULT]
        with fork:
            result = then() if fork.outcome else otherwise()
            fork.leave({RESULT: result})
    return result


class Fork:
    """Iterate over it to run each arm in turn. Each turn starts by assigning its `values`.

    The arm that the example does not take runs first, so that it can be given up.
    `needed` names the variables that the arms assign and that are read later.
    """

    def __init__(self, test: Any, needed: tuple[str, ...], frame: FrameType | None = None) -> None:
        self.values: dict[str, Any] = {}
        self.is_over = False
        self._needed, self._frame = needed, frame or sys._getframe(1)
        self._arm: Arm | None = None
        self._ends: dict[bool, tuple[dict[str, Any], dict[int, Any]]] = {}
        self._test, self._exits = _open(test), ExitStack()
        self.outcome = bool(test if self._test is None else example_of(self._test))

    def __iter__(self) -> Iterator[Self]:
        if self._test is None or not (recording := CURRENT.get()):
            yield self._turn({})
            return
        test, usual = formula_of(self._test), self.outcome
        if (implied := recording.known_here().decide(test)) is not None:
            self.outcome = implied
            yield self._turn({})
            return
        self._recording, take_back = recording, recording.recorder.checkpoint()
        before, recording.has_forked = self._take_snapshots(), True
        if not any(is_a(value, Iterator) for value in before.values()):
            self.outcome = not usual
            yield self._turn({}, Arm(as_test(test, not usual), is_taken=False))
            self._state.restore()
        self.outcome = usual
        if not self._ends:
            take_back()
            bool(self._test)
            yield self._turn(before)
            return
        yield self._turn(before, Arm(as_test(test, usual), is_taken=True))
        try:
            values = self._merged(test)
        except Unlike:
            bool(self._test)
        else:
            kept = {name: value for name, value in before.items() if type(value) is Optional}
            self.values, self.is_over = kept | values, True
            yield self

    def _turn(self, values: dict[str, Any], arm: Arm | None = None) -> Self:
        self.values, self._arm = values, arm
        if (recording := CURRENT.get()) and recording.optionals:
            known = recording.known_here()
            variables = values or dict(self._frame.f_locals)
            self.values = values | opened(variables, known.assuming(arm.test) if arm else known)
        return self

    def _take_snapshots(self) -> dict[str, Any]:
        frame = self._frame
        variables = dict(frame.f_locals)
        named = [frame.f_globals.get(name) for name in frame.f_code.co_names]
        self._state = Snapshot([*variables.values(), *named])
        modules = (value for value in self._state.objects if is_a(value, nn.Module))
        self._lasting = set(map(id, Snapshot([*modules, *named]).objects))
        return variables

    def __enter__(self) -> None:
        if arm := self._arm:
            recording = self._recording
            self._nodes = recording.recorder.nodes_from_now()
            recording.arms.append(arm)
            self._exits.callback(recording.arms.pop)
            self._exits.enter_context(private.uncached(recording.sizes.fakes))
            if not arm.is_taken:
                self._exits.enter_context(quiet())

    def leave(self, variables: dict[str, Any] | None = None) -> None:
        """Called at the end of an arm."""
        if not (arm := self._arm) or arm.is_spoilt or self._state.has_drawn():
            return
        changed, recording = self._state.changed(), self._recording
        if not any(may_divide_by_zero(node, recording.sizes.known) for node in self._nodes()):
            if all(type(c) is list and id(c) not in self._lasting for c, _, _ in changed.values()):
                self._ends[self.outcome] = dict(variables or self._frame.f_locals), changed

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> bool:
        self._exits.close()
        if self._arm and not self._arm.is_taken and isinstance(error, Exception | Refused):
            swallowed("an arm that the example does not take", error)
            return True
        return False

    def _merged(self, test: Any) -> dict[str, Any]:
        if len(self._ends) < 2:
            raise Unlike
        (yes, yes_lists), (no, no_lists) = self._ends[True], self._ends[False]
        merger = Merger(self._recording, test, set(map(id, self._state.objects)))
        names = [name for name in self._needed if name in yes and name in no]
        values = {
            name: merger.merged(yes[name], no[name], may_be_none=name.startswith(ARGUMENT))
            for name in names
        }
        lists = []
        for key, (holder, before, _) in (yes_lists | no_lists).items():
            ends = (side[key][2] if key in side else before for side in (yes_lists, no_lists))
            lists.append((holder, merger.merged(*map(tuple, ends))))
        for holder, contents in lists:
            fill(holder, contents)
        return values

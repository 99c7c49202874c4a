"""What a rewritten function calls in place of `and`, `or`, `not`, `==`, `is`, `min` and the like.

Each gives Python's result, except that it keeps a test on sizes open where Python would settle it.
"""

import builtins
import operator
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from functools import partial, reduce
from typing import Any

import sympy
import torch

from traceready.backends.export.symbolic.arms import Unfaithful, may_divide_by_zero
from traceready.backends.export.symbolic.optional import Optional
from traceready.backends.export.symbolic.private import example_of, formula_of, is_from_shapes
from traceready.backends.export.symbolic.recording import Recording
from traceready.log import swallowed

CURRENT: ContextVar[Recording | None] = ContextVar("recording", default=None)


def open_test(value: Any) -> Any:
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
    is_open = is_whole and is_from_shapes(formula) and sizes.known.decide(formula) is None
    return test if is_open else None


def negated(value: Any) -> Any:
    return not value if (test := open_test(value)) is None else torch.sym_not(test)


def _read_ahead(operand: Callable[[], Any]) -> Any:
    """The value of an operand that the graph will compute at every size. Raises if it cannot."""
    recording = CURRENT.get()
    assert recording is not None
    take_back, nodes = recording.recorder.checkpoint(), recording.recorder.nodes_from_now()
    try:
        value = operand()
        if any(may_divide_by_zero(node, recording.sizes.known) for node in nodes()):
            raise ZeroDivisionError
    except Exception:
        take_back()
        raise
    return value


def joined(is_or: bool, is_test: bool, *operands: Callable[[], Any]) -> Any:
    """`or`, or else `and`, in which an open operand does not settle whether the next is read.

    Unless it `is_test`, the result is symbolic only if the last operand is, as in Python.
    """
    tests: list[Any] = []
    for operand in operands:
        try:
            value = _read_ahead(operand) if tests else operand()
        except Exception as error:
            if not tests:
                raise
            swallowed("an operand that not every size reaches", error)
            if any(bool(test) == is_or for test in tests):
                return is_or
            value, tests = operand(), []
        if (test := open_test(value)) is not None:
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
        kinds = set(map(type, values)) if type(values) in (tuple, list, torch.Size) else set()
        are_ratios = torch.SymFloat in kinds and kinds <= {float, torch.SymFloat}
        if name in ("min", "max") and (
            are_ratios or (_are_sizes(values) and torch.SymInt in kinds)
        ):
            return reduce(torch.sym_min if name == "min" else torch.sym_max, values)
        if name in ("any", "all") and _are_sizes(values) and values:
            return negated(negated(joined(name == "any", True, *_thunks(values))))
    return function(*args)


def quantified(function: Any, tests: Iterator[Any]) -> Any:
    """`any` or `all` of a generator of comparisons, which is read on while they are open."""
    if function is not any and function is not all:
        return function(tests)
    is_or, seen, end = function is any, list[Any](), object()
    step = partial(next, tests, end)
    while (value := _read_ahead(step) if seen else step()) is not end:
        if (test := open_test(value)) is not None:
            seen.append(test)
        elif bool(value) == is_or:
            return is_or
    return reduce(operator.or_ if is_or else operator.and_, seen) if seen else not is_or


def identical(is_same: bool, a: Any, b: Any) -> bool:
    """`a is b`, or else `a is not b`. Raises where a merged value would answer unlike eager's."""
    if a is not b and (recording := CURRENT.get()):
        kinds = {type(a), type(b)}
        are_tensors = all(issubclass(kind, torch.Tensor) for kind in kinds)
        is_type_test = any(one is torch.SymInt or one is torch.SymBool for one in (a, b))
        if Optional in kinds or kinds == {bool, torch.SymBool} or is_type_test:
            raise Unfaithful("the model asks for the identity of a value that follows a size")
        if are_tensors and recording.memory.may_be_one(a, b):
            raise Unfaithful("two tensors are the same object at some sizes only")
    return (a is b) == is_same


def is_none(value: Any) -> Any:
    return torch.sym_not(value.is_given) if type(value) is Optional else value is None


def settled(value: Any) -> Any:
    """A test that can be asked again: open, or else a bool."""
    return bool(value) if (test := open_test(value)) is None else test

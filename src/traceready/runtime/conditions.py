"""What a graph needs of its inputs, as data."""

import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property
from pathlib import Path
from typing import Any

import torch

from traceready.runtime.call import VALUE, Axis
from traceready.runtime.locations import Location
from traceready.runtime.private import python_source

Sizes = dict[Axis, int]

UNREALISTIC = 2**30
"""A test against a number this large guards an index type, and no input is sought for it."""


class Reason(StrEnum):
    """The origin of a condition."""

    TEST = "test"
    """A test in the model's code, of which the graph has kept one outcome."""
    NUMBER = "number"
    """A size or a value that became a Python number."""
    OPERATOR = "operator"
    """A choice that one of torch's operators made, such as that of a memory layout."""
    ASSUMPTION = "assumption"
    """Export's assumption that a dynamic size is at least 2."""

    @property
    def is_in_model(self) -> bool:
        return self in (Reason.TEST, Reason.NUMBER)


@dataclass(frozen=True)
class Condition:
    """One condition, as a report gives it."""

    text: str
    """In plain words, such as "height >= 9"."""
    location: Location | None
    origin: Reason
    expression: str | None = None
    """The same in Python, such as `x.shape[2] >= 9`, if it is about the inputs' sizes alone."""
    is_limit: bool = True
    """False for a tie between inputs, or if the model accepted no input that breaks it."""

    def __str__(self) -> str:
        place = self.location
        return self.text + (f" ({Path(place.path).name}:{place.line})" if place else "")


@dataclass(frozen=True, eq=False)
class SizeCondition:
    """A condition on the sizes of the inputs that can be evaluated, and written into a graph."""

    test: Any
    """A sympy expression."""
    symbols: Mapping[Any, Axis] = field(repr=False)
    """The axis that each symbol stands for. It may have others than those in `test`."""
    origin: Reason
    location: Location | None = None
    is_guarded: bool = True
    """Whether the graph raises when it does not hold."""

    @cached_property
    def variables(self) -> dict[Any, Axis]:
        """The symbols in `test`, each with its axis."""
        return {symbol: self.symbols[symbol] for symbol in sorted(self.test.free_symbols, key=str)}

    @property
    def axes(self) -> list[Axis]:
        return list(self.variables.values())

    @property
    def is_tie(self) -> bool:
        """Whether an operator needs axes of several inputs to match, as a mask must its keys."""
        is_shared = len({name for name, _ in self.axes}) > 1
        return is_shared and self.test.is_Equality and not self.origin.is_in_model

    @cached_property
    def _source(self) -> str:
        return python_source(self.test)

    @cached_property
    def _function(self) -> Callable[..., Any]:
        text = f"lambda {', '.join(map(str, self.variables))}: {self._source}"
        function: Callable[..., Any] = eval(text, {"math": math, "torch": torch})
        return function

    def holds(self, sizes: Mapping[Axis, int]) -> bool:
        try:
            return bool(self._function(*(sizes[axis] for axis in self.variables.values())))
        except (ArithmeticError, KeyError, ValueError):  # Such as a division by a size of 0.
            return False

    def written(self, name: Callable[[Axis], str]) -> str:
        """The test in Python, with these names for the axes."""
        names = {str(symbol): name(axis) for symbol, axis in self.variables.items()}
        source = self._source.replace("torch.sym_", "")
        source = re.sub(r"\d+\.\d+", lambda number: repr(float(number[0])), source)
        return re.sub(r"\w+", lambda word: names.get(word[0], word[0]), source)


def size_text(axis: Axis) -> str:
    """An axis as Python reads it: `x.shape[2]`."""
    return axis[0] if axis[1] == VALUE else f"{axis[0]}.shape[{axis[1]}]"

"""What is known about a value."""

from __future__ import annotations

from collections.abc import Iterable
from enum import Enum, IntEnum, auto
from functools import reduce
from typing import NamedTuple

from traceready.analysis.scopes import Class


class Kind(Enum):
    UNKNOWN = auto()
    NONE = auto()
    BOOL = auto()
    INT = auto()
    FLOAT = auto()
    NUMBER = auto()  # An int or a float.
    STR = auto()
    TENSOR = auto()
    NUMPY = auto()
    NUMPY_INT = auto()
    SHAPE = auto()
    TUPLE = auto()
    LIST = auto()
    SEQUENCE = auto()  # A tuple, a list or a shape.
    MODULE = auto()
    MIXED = auto()  # Seen to be of several kinds, so no use of it proves one.


class Traced(IntEnum):
    """How much of a value a tracer holds symbolically."""

    NO = 0
    FX = 1  # A Proxy under FX, yet the same for every input: a rank, a parameter's size.
    INPUT = 2  # Follows the model's input.


NUMBERS = (Kind.INT, Kind.FLOAT, Kind.NUMBER)
SEQUENCES = (Kind.SHAPE, Kind.TUPLE, Kind.LIST, Kind.SEQUENCE)


class Value(NamedTuple):
    kind: Kind = Kind.UNKNOWN
    traced: Traced = Traced.NO
    contents: bool = False
    """A Python value that was read out of a tensor."""
    natural: bool = False
    """A number that is not negative."""
    optional: bool = False
    """May also be None."""
    presumed: bool = False
    """The kind is that of a default or of the callers in sight; other callers may differ."""
    has_axis: bool = False
    """A tensor that is not 0-dim."""
    items: tuple[Value, ...] | None = None
    """The elements of a sequence whose length is known."""
    element: Value | None = None
    """Any element of a sequence, or of a container of modules."""
    cls: Class | str | None = None
    """The class of a module."""
    proxied: bool = False
    """A list or a tuple that FX holds as one Proxy."""
    signed: bool = False
    """A number that the source shows to be negative at times."""
    disputed: bool = False
    """The source admits another kind than a run showed, so no run can narrow this one."""

    @property
    def is_int(self) -> bool:
        """Certainly a Python int."""
        return self.kind is Kind.INT and not self.presumed and not self.optional

    @property
    def is_tensor(self) -> bool:
        return self.kind is Kind.TENSOR

    @property
    def may_be_tensor(self) -> bool:
        return self.is_tensor or (self.kind is Kind.UNKNOWN and bool(self.traced))

    @property
    def is_size(self) -> bool:
        """A Python number that was computed from the sizes of traced tensors."""
        return self.kind in NUMBERS and bool(self.traced) and not self.contents

    @property
    def is_proxy(self) -> bool:
        """A Proxy under FX. A tuple that holds Proxies is not one."""
        container = self.kind in (Kind.TUPLE, Kind.LIST, Kind.SEQUENCE)
        return bool(self.traced) and (self.proxied or not container)

    def defies(self, kind: Kind) -> bool:
        """Whether the source speaks against this kind, so that no run can confirm it."""
        return self.disputed and self.kind is not kind

    def item(self, index: int | None = None) -> Value:
        """The value of `self[index]`, or of any element."""
        if self.items and index is not None and -len(self.items) <= index < len(self.items):
            return self.items[index]
        if self.kind is Kind.SHAPE:
            return Value(Kind.INT, self.traced, natural=True)
        if self.kind is Kind.TENSOR:
            return Value(Kind.TENSOR, self.traced)
        if self.kind is Kind.NUMPY:
            return self
        if self.items:
            return join(self.items)
        return self.element or unknown(self)


UNKNOWN = Value()
NONE = Value(Kind.NONE)


def derived(kind: Kind, *sources: Value, natural: bool = False) -> Value:
    """A value of `kind` that is as traced as the most traced of its sources."""
    traced, contents, presumed = Traced.NO, False, False
    for source in sources:
        traced = max(traced, source.traced)
        contents |= source.contents
        presumed |= source.presumed
    if kind is Kind.TENSOR:
        return Value(kind, traced, has_axis=any(source.has_axis for source in sources))
    return Value(kind, traced, contents, natural, presumed=presumed and kind is Kind.INT)


def unknown(*sources: Value) -> Value:
    return derived(Kind.UNKNOWN, *sources)


def sequence(kind: Kind, items: Iterable[Value]) -> Value:
    known = tuple(items)
    return derived(kind, *known)._replace(items=known)


def sequence_of(kind: Kind, element: Value) -> Value:
    return derived(kind, element)._replace(element=element)


def join(values: Iterable[Value]) -> Value:
    """What is known of a value that is any one of these."""
    known = list(values)
    return reduce(_either, known) if known else UNKNOWN


def _either(a: Value, b: Value) -> Value:
    if a is b:
        return a
    if Kind.NONE in (a.kind, b.kind):
        return a if a.kind is b.kind else (b if a.kind is Kind.NONE else a)._replace(optional=True)
    kind = _common_kind(a.kind, b.kind)
    items = element = None
    if a.items is not None and b.items is not None and len(a.items) == len(b.items):
        items = tuple(map(_either, a.items, b.items))
    elif kind in SEQUENCES or (a.element and b.element):
        element = join(value.item() for value in (a, b) if value.items != ())
    return Value(
        kind,
        max(a.traced, b.traced),
        a.contents or b.contents,
        a.natural and b.natural,
        a.optional or b.optional,
        a.presumed or b.presumed,
        a.has_axis and b.has_axis,
        items,
        element,
        a.cls if a.cls == b.cls else None,
        a.proxied or b.proxied,
        a.signed or b.signed,
        a.disputed or b.disputed,
    )


def _common_kind(a: Kind, b: Kind) -> Kind:
    if a is b:
        return a
    if Kind.UNKNOWN in (a, b) and Kind.MIXED not in (a, b):
        return Kind.UNKNOWN
    if a in NUMBERS and b in NUMBERS:
        return Kind.NUMBER
    return Kind.SEQUENCE if a in SEQUENCES and b in SEQUENCES else Kind.MIXED

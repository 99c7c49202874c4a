"""The Python state that a block of the model's code may change."""

import dis
import operator
import pickle
import random
from collections import deque
from collections.abc import Iterable, Iterator
from functools import lru_cache
from types import CodeType, FrameType, ModuleType
from typing import Any

import numpy
import torch

from traceready.runtime.reachable import (
    Steps,
    Walk,
    attributes,
    class_variables,
    is_a,
    parts,
    slots,
    through_classes,
)

_COLLECTIONS = (list, dict, set, deque)
_CANNOT_BE_REWOUND = (random.Random, numpy.random.Generator, numpy.random.RandomState)
_LARGEST_ARRAY = 100_000


class Snapshot:
    """The contents of each collection, array, object and class that some values lead to."""

    def __init__(self, roots: Iterable[Any]) -> None:
        self.objects: dict[int, Any] = {}
        self.is_complete = True
        """False if there is something whose changes it cannot see, such as an iterator."""
        self._saved: list[tuple[Any, list[Any]]] = []
        self._generators = _generators()
        self.add(roots)

    def add(self, roots: Iterable[Any]) -> None:
        def onwards(value: Any) -> Steps:
            return () if id(value) in self.objects else _parts(value)

        for value in Walk((("", root) for root in roots), onwards):
            if id(value) not in self.objects:
                self.objects[id(value)] = value
                self._saved += ((holder, _contents(holder)) for holder in _holders(value))
                if hasattr(type(value), "__next__") or is_a(value, *_CANNOT_BE_REWOUND):
                    self.is_complete = False

    def has_drawn(self) -> bool:
        """Whether Python's or numpy's generator has given a random number since."""
        return self._generators != _generators()

    def changed(self) -> dict[int, tuple[Any, list[Any], list[Any]]]:
        """By its id, each holder that differs, with its old and its new contents."""
        states = ((holder, before, _contents(holder)) for holder, before in self._saved)
        return {
            id(holder): (holder, before, now)
            for holder, before, now in states
            if len(before) != len(now) or not all(map(_is_same, before, now))
        }

    def restore(self) -> None:
        for holder, before, _ in self.changed().values():
            fill(holder, before)


def visible_in(frame: FrameType) -> tuple[dict[str, Any], list[Any]]:
    """The variables of a running function, and the globals that it names."""
    names = frame.f_code.co_names
    named = [frame.f_globals.get(name) for name in names]
    homes = [vars(home) for home in named if is_a(home, ModuleType) and home is not torch]
    variables = {name: value for name, value in frame.f_locals.items() if name[0] != "."}
    return variables, named + [home.get(name) for home in homes for name in names]


@lru_cache(1024)
def assigns_outside(code: CodeType) -> bool:
    """Whether a function sets a global, or a variable of the function around it."""
    return any(
        step.opname == "STORE_GLOBAL"
        or (step.opname == "STORE_DEREF" and step.argval in code.co_freevars)
        for step in dis.get_instructions(code)
    )


def _generators() -> bytes:
    return pickle.dumps((random.getstate(), numpy.random.get_state()))


def _parts(value: Any) -> Steps:
    if is_a(value, torch.Tensor, torch.SymInt, torch.SymBool, torch.SymFloat):
        return  # They lead into the tracer.
    yield from parts(value)
    yield from through_classes(value)


def _fields(value: Any) -> dict[str, Any]:
    """The variables of a class, or the slots of an object."""
    return class_variables(value) if is_a(value, type) else slots(value)


def _holders(value: Any) -> Iterator[Any]:
    is_array = is_a(value, numpy.ndarray) and value.size <= _LARGEST_ARRAY
    if is_array or is_a(value, type, *_COLLECTIONS) or slots(value):
        yield value
    if (table := attributes(value)) is not None:
        yield table


def _contents(holder: Any) -> list[Any]:
    if is_a(holder, numpy.ndarray):
        return [holder.tobytes()]
    if is_a(holder, list, set, deque):
        return list(holder)
    table = holder if is_a(holder, dict) else _fields(holder)
    return [part for pair in table.items() for part in pair]


def _is_same(a: Any, b: Any) -> bool:
    return a is b or (type(a) is type(b) is bytes and a == b)


def fill(holder: Any, contents: list[Any]) -> None:
    if is_a(holder, numpy.ndarray):
        holder[...] = numpy.frombuffer(contents[0], holder.dtype).reshape(holder.shape)
    elif is_a(holder, list, set, deque):
        holder.clear()
        (holder.update if is_a(holder, set) else holder.extend)(contents)
    else:
        wanted, now = (
            dict(zip(c[::2], c[1::2], strict=True)) for c in (contents, _contents(holder))
        )
        remove, put = (
            (operator.delitem, operator.setitem) if is_a(holder, dict) else (delattr, setattr)
        )
        for name in now.keys() - wanted.keys():
            remove(holder, name)
        for name, value in wanted.items():
            if name not in now or now[name] is not value:
                put(holder, name, value)

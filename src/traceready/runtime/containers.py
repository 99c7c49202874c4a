"""Take nested values apart, also the caches and other objects that torch's trees do not open."""

import copy
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from traceready.log import swallowing
from traceready.runtime.private import flatten, is_int
from traceready.runtime.reachable import PLAIN, attributes, is_a, parts, slots

_DEEPEST = 12
_ATOMS = {torch.Tensor, torch.dtype, torch.device, bool, int, float, str, type(None)}
_CLOSED = (torch.Tensor, nn.Module, dict, list, tuple, set, frozenset)


@dataclass(frozen=True, eq=False)
class Shell:
    """An object without the attributes that a graph takes: its ints, and those with tensors."""

    cls: type
    names: tuple[str, ...]
    """Of all its attributes, in order."""
    rest: dict[str, Any]

    @property
    def missing(self) -> list[str]:
        return [name for name in self.names if name not in self.rest]

    def copy(self) -> "Shell":
        """One that a later change to the object does not reach."""
        with swallowing("copying the settings in an argument, which are shared instead"):
            return Shell(self.cls, self.names, copy.deepcopy(self.rest))
        return self

    def filled(self, values: Sequence[Any]) -> Any:
        """A new object, which shares nothing with the one that was opened."""
        found = self.copy().rest | dict(zip(self.missing, values, strict=True))
        made = self.cls.__new__(self.cls)  # type: ignore[call-overload]
        for name in self.names:
            object.__setattr__(made, name, found[name])
        return made

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Shell) and repr(self) == repr(other)

    def __hash__(self) -> int:
        return hash(self.cls)

    def __repr__(self) -> str:
        return f"{self.cls.__qualname__}({self.missing}, {_described(self.rest, _DEEPEST)})"


def _described(value: Any, depth: int) -> str:
    """Like `repr`, but the same for a copy."""
    if type(value) not in PLAIN and not is_object(value):
        return type(value).__name__ if is_a(value, nn.Module) else repr(value)
    inner = (
        sorted(f"{s}={_described(part, depth - 1)}" for s, part in parts(value)) if depth else []
    )
    return f"{type(value).__name__}({', '.join(inner)})"


def skeleton(value: Any) -> dict[str, str]:
    """By path, all in a value that a graph keeps as it is: neither a tensor nor an int."""

    def walk(path: str, part: Any, depth: int) -> Iterator[tuple[str, str]]:
        if depth and (is_a(part, dict, list, tuple) or is_object(part)):
            for step, inner in parts(part):
                name = f".{step}" if is_object(part) else f"[{step!r}]"
                yield from walk(path + name, inner, depth - 1)
        elif not is_a(part, torch.Tensor) and not is_int(part):
            yield path, _described(part, depth)

    return dict(walk("", value, _DEEPEST))


def is_object(value: Any) -> bool:
    """Whether it is nothing but its attributes, unlike a tensor, a layer or a collection."""
    if type(value) in _ATOMS:
        return False
    return not is_a(value, *_CLOSED) and (attributes(value) is not None or bool(slots(value)))


def holds_tensors(value: Any) -> bool:
    """False also if it holds itself, since no flat list of tensors can stand for that."""
    try:
        return any([*_tensors_in(value, _DEEPEST)])
    except RecursionError:
        return False


def _tensors_in(value: Any, depth: int) -> Iterator[bool]:
    if is_a(value, torch.Tensor):
        yield True
    elif is_a(value, dict, list, tuple) or is_object(value):
        if not depth:
            raise RecursionError
        for _, part in parts(value):
            yield from _tensors_in(part, depth - 1)


def opened(value: Any) -> tuple[list[Any], Shell]:
    """The attributes of an object that a graph takes, and the rest of it."""
    held = (attributes(value) or {}) | slots(value)
    rest = {n: part for n, part in held.items() if not is_int(part) and not holds_tensors(part)}
    shell = Shell(type(value), tuple(held), rest)
    return [held[name] for name in shell.missing], shell


def take_apart(tree: Any) -> tuple[list[tuple[str, Any]], Callable[[Sequence[Any]], Any]]:
    """A value's leaves with their paths, and a function that makes such a value of other leaves."""
    outer, rebuild = flatten(tree)
    if not any(is_object(leaf) for _, leaf in outer):
        return outer, rebuild
    pieces = [_pieces(leaf) for _, leaf in outer]

    def rebuilt(new: Sequence[Any]) -> Any:
        left = iter(new)
        return rebuild([make([next(left) for _ in inner]) for inner, make in pieces])

    paired = zip(outer, pieces, strict=True)
    return [(a + b, leaf) for (a, _), (inner, _) in paired for b, leaf in inner], rebuilt


def _pieces(leaf: Any) -> tuple[list[tuple[str, Any]], Callable[[Sequence[Any]], Any]]:
    if not is_object(leaf) or not holds_tensors(leaf):
        return [("", leaf)], lambda new: new[0]
    values, shell = opened(leaf)
    inner, rebuild = take_apart(values)
    steps = {f"[{index}": f".{name}" for index, name in enumerate(shell.missing)}
    split = ((*path.split("]", 1), part) for path, part in inner)
    named = [(steps[first] + rest, part) for first, rest, part in split]
    return named, lambda new: shell.filled(rebuild(new))

"""The Python state that a block of the model's code may change."""

import pickle
import random
from collections.abc import Iterable, Iterator
from typing import Any

import numpy
import torch

from traceready.runtime.reachable import Walk, attributes, is_a, parts


class Snapshot:
    """The contents of each list, dict, set and object that some values lead to."""

    def __init__(self, roots: Iterable[Any]) -> None:
        walk = Walk((("", root) for root in roots), parts)
        self.objects = list(walk)
        self._saved = [(holder, _contents(holder)) for holder in _holders(self.objects)]

        self._generators = _generators()

    def has_drawn(self) -> bool:
        """Whether Python's or numpy's generator has given a random number since."""
        return self._generators != _generators()

    def changed(self) -> dict[int, tuple[Any, list[Any], list[Any]]]:
        """By its id, each container that differs, with its old and its new contents."""
        return {
            id(holder): (holder, before, now)
            for holder, before in self._saved
            if list(map(id, now := _contents(holder))) != list(map(id, before))
        }

    def restore(self) -> None:
        for holder, before, _ in self.changed().values():
            fill(holder, before)


def _generators() -> bytes:
    return pickle.dumps((random.getstate(), numpy.random.get_state()))


def _holders(objects: list[Any]) -> Iterator[Any]:
    for value in objects:
        if is_a(value, list, dict, set):
            yield value
        if not is_a(value, torch.Tensor) and (fields := attributes(value)) is not None:
            yield fields


def _contents(holder: Any) -> list[Any]:
    return [part for pair in holder.items() for part in pair] if is_a(holder, dict) else [*holder]


def fill(holder: Any, contents: list[Any]) -> None:
    holder.clear()
    if is_a(holder, dict):
        holder.update(zip(contents[::2], contents[1::2], strict=True))
    else:
        (holder.extend if is_a(holder, list) else holder.update)(contents)

"""Tell which attributes of a model a call has changed, and where its code does that."""

import dis
import zlib
from collections.abc import Iterator
from types import FunctionType
from typing import Any

import numpy
import torch
from torch import nn

from traceready.runtime import Location
from traceready.runtime.heap import note_temporary
from traceready.runtime.locations import is_user_file, unwrapped
from traceready.runtime.private import writes_to
from traceready.runtime.reachable import class_members, is_a, parts, user_classes
from traceready.verification.comparison import snapshot

_INTERNALS = frozenset(vars(nn.Module()))
_DEEPEST = 6

Digests = dict[str, tuple[Any, ...]]
"""For each attribute by its dotted path, something that is equal if its value is."""


def attributes_of(model: nn.Module) -> Iterator[tuple[str, Any]]:
    """The parameters, buffers and plain attributes of each module, by dotted path."""
    for path, module in model.named_modules():
        own = {name: value for name, value in vars(module).items() if name not in _INTERNALS}
        own |= dict(module.named_parameters(recurse=False))
        own |= dict(module.named_buffers(recurse=False))
        yield from ((f"{path}.{name}".lstrip("."), value) for name, value in own.items())


def owner_of(model: nn.Module, path: str) -> tuple[nn.Module, str]:
    """The module that has an attribute, and its name there."""
    owner, _, name = path.rpartition(".")
    return model.get_submodule(owner), name


def digests(model: nn.Module) -> Digests:
    return {path: digest(value) for path, value in attributes_of(model)}


def digest(value: Any) -> tuple[Any, ...]:
    return tuple(_digest(value, set(), _DEEPEST))


def _digest(value: Any, seen: set[int], depth: int) -> Iterator[Any]:
    if is_a(value, torch.Tensor):
        dense = snapshot(value).contiguous().flatten()
        note_temporary(dense.nbytes)
        yield (
            tuple(dense.shape),
            zlib.crc32(dense.view(torch.uint8).numpy().data) if len(dense) else 0,
        )
    elif is_a(value, numpy.ndarray, numpy.generic):
        yield zlib.crc32(value.tobytes())
    elif is_a(value, int, float, complex, str, type(None)):
        yield repr(value)
    elif depth and id(value) not in seen and not is_a(value, nn.Module):
        seen.add(id(value))
        for _, part in parts(value):
            yield from _digest(part, seen, depth - 1)


def stamp(value: Any) -> tuple[int, int] | None:
    """It differs once a tensor has been replaced or written to, even with the same values."""
    is_state = is_a(value, torch.Tensor) and not is_a(value, nn.Parameter)
    return (id(value), writes_to(value)) if is_state else None


def differing(before: Digests, after: Digests) -> list[str]:
    return [path for path in before | after if before.get(path, ()) != after.get(path, ())]


def line_that_changes(model: nn.Module, path: str) -> Location | None:
    """Where a method of its module assigns the attribute, or else first reads it."""
    owner, name = owner_of(model, path)
    members = (unwrapped(m) for cls in user_classes(type(owner)) for _, m in class_members(cls))
    uses = [
        (step.opname != "STORE_ATTR", member.__name__ != "forward", Location(file, line))
        for member in members
        if isinstance(member, FunctionType) and is_user_file(file := member.__code__.co_filename)
        for step in dis.get_instructions(member)
        if step.argval == name and step.opname.endswith("_ATTR")
        if (line := step.positions and step.positions.lineno)
    ]
    return min(uses, key=lambda use: use[:2])[2] if uses else None

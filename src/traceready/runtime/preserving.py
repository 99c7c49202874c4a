"""Undo whatever a block of code does to a model, and to the state that its hooks reach."""

import copy
import random
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from types import CellType, FunctionType, ModuleType
from typing import Any, TypeGuard

import numpy
import torch
from torch import nn

from traceready.log import swallowing
from traceready.runtime.private import OperatorHook, written_tensors
from traceready.runtime.reachable import (
    PLAIN,
    Steps,
    Walk,
    assigned_globals,
    attributes,
    captured,
    class_variables,
    is_a,
    named,
    parts,
    qualified,
    slots,
    storage_of,
    through_classes,
    user_classes,
)
from traceready.source import collector_paused

Undo = Callable[[], bool]
"""Puts one thing back as it was, and tells whether it had changed."""

_BUDGET = 10_000_000  # So many elements are saved beforehand, the smallest tensors first.
_ABSENT = object()


@contextmanager
def preserved(model: nn.Module, *, runs_itself: bool = False) -> Iterator[dict[int, str]]:
    """Put the model back as it was. Then the yielded dict names what had changed, by its id.

    Running a copy can change only what the two share. With `runs_itself`, the block may run the
    model itself, so weights and buffers are covered too. Large ones are saved only when an
    operator is about to write into them, and so no tracer may run in such a block.
    """
    with collector_paused():
        record = _Record(model, runs_itself)
    changed: dict[int, str] = {}
    try:
        if runs_itself:
            _lend_iterators(record.walk)
        with OperatorHook(record.save_written) if runs_itself and record.unsaved else nullcontext():
            yield changed
    finally:
        for value, undo in record.undos:
            with swallowing("restoring a part of the model"):
                if undo() and value in record.walk:
                    changed[id(value)] = record.walk.path(value)


class _Record:
    """How to put back each object that a model leads to."""

    def __init__(self, model: nn.Module, with_weights: bool) -> None:
        self.walk = Walk([("model", model)], _state)
        self.undos = [(value, undo) for value in self.walk for undo in _undos(value)]
        self.unsaved: dict[int, list[tuple[torch.Tensor, torch.Tensor]]] = {}
        """The tensors whose values were too many to save beforehand, by their storage."""
        skipped = set() if with_weights else set(map(id, (*model.parameters(), *model.buffers())))
        tensors = [one for one in self.walk if id(one) not in skipped and _is_real(one)]
        tensors += [one.grad for one in tensors if one.is_leaf and _is_real(one.grad)]
        total = 0
        for tensor in sorted(tensors, key=torch.Tensor.numel):
            self.undos.append((tensor, _undo_header(tensor)))
            total += tensor.numel()
            if total <= _BUDGET:
                self.undos.append((tensor, _undo_values(tensor.data)))
            else:
                self.unsaved.setdefault(storage_of(tensor), []).append((tensor, tensor.data))

    def save_written(self, operator: Any, args: Any, kwargs: Any) -> None:
        """Save those of the unsaved tensors that an operator is about to change."""
        for written in written_tensors(operator, args, kwargs):
            for tensor, data in self.unsaved.pop(storage_of(written), ()):
                self.undos.append((tensor, _undo_values(data)))


def _state(value: Any) -> Steps:
    """What an object holds, what its functions name, and the variables of its classes."""
    for follow in (parts, captured, named, qualified, through_classes):
        yield from follow(value)


def _is_real(value: Any) -> TypeGuard[torch.Tensor]:
    return is_a(value, torch.Tensor) and bool(storage_of(value)) and not value.is_nested


def _undos(value: Any) -> Iterator[Undo]:
    if type(value) in PLAIN:
        yield from [] if type(value) is tuple else [_undo_items(value)]
        return
    if (table := attributes(value)) is not None:
        yield _undo_items(table)
    if is_a(value, dict, list, set, deque):
        yield _undo_items(value)
    if is_a(value, type):
        yield _undo_fields(value, class_variables)
    elif is_a(value, CellType):
        yield _undo_fields(value, lambda cell: dict(captured(cell)))
    elif is_a(value, FunctionType):
        yield from (_undo_global(value.__globals__, name) for name in assigned_globals(value))
    elif is_a(value, torch.Generator):
        yield _undo_state(value.get_state, value.set_state)
    elif is_a(value, numpy.random.Generator):
        bits = value.bit_generator
        yield _undo_state(lambda: bits.state, partial(setattr, bits, "state"))
    elif is_a(value, numpy.random.RandomState):
        yield _undo_state(value.get_state, value.set_state)
    elif type(value) is random.Random:
        yield _undo_state(value.getstate, value.setstate)
    elif is_a(value, numpy.ndarray) and value.flags.writeable and value.size <= _BUDGET:
        yield _undo_state(value.copy, partial(numpy.copyto, value))
    elif not is_a(value, ModuleType) and any(
        "__slots__" in vars(c) for c in user_classes(type(value))
    ):
        yield _undo_fields(value, slots)


def _same(before: list[Any], after: list[Any]) -> bool:
    return len(before) == len(after) and all(a is b for a, b in zip(before, after, strict=True))


def _undo_items(container: Any) -> Undo:
    def items() -> list[Any]:
        return [*container, *dict.values(container)] if is_a(container, dict) else list(container)

    before = items()
    pairs = [(key, dict.get(container, key)) for key in container] if is_a(container, dict) else []

    def undo() -> bool:
        if _same(before, items()):
            return False
        if is_a(container, dict):  # Never empty on the way, since another thread may read it.
            for key in container.keys() - dict(pairs).keys():
                del container[key]
            if list(container) != [key for key, _ in pairs][: len(container)]:
                container.clear()
            for key, item in pairs:
                container[key] = item
        else:
            container.clear()
            (container.update if is_a(container, set) else container.extend)(before)
        return True

    return undo


def _undo_fields(owner: Any, read: Callable[[Any], dict[str, Any]]) -> Undo:
    before = read(owner)

    def undo() -> bool:
        after = read(owner)
        names = [n for n in before | after if before.get(n, _ABSENT) is not after.get(n, _ABSENT)]
        for name in names:
            if name in before:
                setattr(owner, name, before[name])
            else:
                delattr(owner, name)
        return bool(names)

    return undo


def _undo_global(namespace: dict[str, Any], name: str) -> Undo:
    before = namespace.get(name, _ABSENT)

    def undo() -> bool:
        if namespace.get(name, _ABSENT) is before:
            return False
        namespace[name] = before
        if before is _ABSENT:
            del namespace[name]
        return True

    return undo


def _undo_state(read: Callable[[], Any], write: Callable[[Any], Any]) -> Undo:
    """For a state that is cheaper to write than to compare. It never counts as changed."""
    before = read()

    def undo() -> bool:
        write(before)
        return False

    return undo


def _undo_header(tensor: torch.Tensor) -> Undo:
    """For `weight.data = ...`, `resize_`, `requires_grad_` and `weight.grad = ...`."""
    data, is_leaf, needs = tensor.data, tensor.is_leaf, tensor.requires_grad
    gradient = tensor.grad if is_leaf else None

    def layout(one: torch.Tensor) -> tuple[Any, ...]:
        return one.data_ptr(), one.shape, one.stride(), one.dtype

    def undo() -> bool:
        if has_moved := layout(tensor) != layout(data):
            tensor.data = data
        if is_leaf and not tensor.is_leaf:
            tensor.detach_()
        if is_leaf and (tensor.requires_grad != needs or tensor.grad is not gradient):
            tensor.requires_grad_(needs).grad = gradient
        return has_moved

    return undo


def _undo_values(data: torch.Tensor) -> Undo:
    before = data.to("cpu", copy=True)

    def undo() -> bool:
        now = data.cpu()
        if torch.equal(now, before) or bool(((now == before) | now.isnan() & before.isnan()).all()):
            return False
        with torch.inference_mode(data.is_inference()):
            data.copy_(before)
        return True

    return undo


def _lend_iterators(walk: Walk) -> None:
    """An iterator cannot be wound back, so its holder gets a copy for the time."""
    for table in filter(None, map(attributes, walk)):
        for name, value in table.items():
            if hasattr(type(value), "__next__") and attributes(value) is None:
                with swallowing("copying an iterator, which is used up instead"):
                    table[name] = copy.deepcopy(value)

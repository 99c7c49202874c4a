"""Has a graph hand on what `forward` stores on its modules, from one call to the next.

By itself, export does that only for the buffers of the outermost module.
"""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from torch import nn

from traceready.backends.export.symbolic import private
from traceready.backends.export.symbolic.memory import Memory
from traceready.backends.export.symbolic.operators import tensors_in


class NewState(BaseException):
    """An attribute has turned out to be state, so the model has to be traced again."""


class Slot(NamedTuple):
    """A buffer or a plain attribute."""

    module: nn.Module
    name: str

    @property
    def table(self) -> dict[str, Any]:
        buffers = private.buffers_of(self.module)
        return buffers if self.name in buffers else vars(self.module)

    @property
    def value(self) -> Any:
        return self.table[self.name]

    def set(self, value: Any) -> None:
        self.table[self.name] = value


class State:
    """The attributes of a model's modules, as they were when its export began."""

    def __init__(self, model: nn.Module) -> None:
        self._model = model
        self._tables = {
            id(table): module
            for module in model.modules()
            for table in (vars(module), private.buffers_of(module))
        }
        self._buffers = {
            Slot(module, name): tensor
            for module in model.modules()
            for name, tensor in private.buffers_of(module).items()
        }
        self._constants: dict[Slot, torch.Tensor] = {}
        """For each plain attribute that is state, the graph's own tensor for it."""

    def slots_in(self, table: Any, before: list[Any], now: list[Any]) -> list[Slot] | None:
        """The slots that differ, given a change in a `Snapshot`. None if it is of another kind."""
        module = self._tables.get(id(table))
        if module is None or before[::2] != now[::2]:
            return None
        changes = zip(before[::2], before[1::2], now[1::2], strict=True)
        return [Slot(module, name) for name, old, new in changes if not is_same(old, new)]

    def require(self, slot: Slot, like: Any) -> None:
        """Make sure that the graph can update a slot, which an arm has set to `like`."""
        if slot in self._buffers or slot in self._constants:
            return
        is_number = type(slot.value) in (int, float) and torch.is_tensor(like) and not like.dim()
        if not is_number:
            raise TypeError(f"an arm sets `{slot.name}`, which is no buffer")
        with private.real_tensors():
            self._constants[slot] = torch.tensor(slot.value, dtype=like.dtype, device=like.device)
        raise NewState

    @contextmanager
    def tracked(self) -> Iterator[None]:
        """Around one run of the model."""
        before = {slot: slot.value for slot in self._constants}
        for slot, constant in self._constants.items():
            slot.set(constant.clone())
        try:
            with private.buffer_hooks_suspended():  # They would remember an arm that is given up.
                yield
            for slot, constant in self._constants.items():
                constant.copy_(torch.as_tensor(slot.value))
        finally:
            for slot, value in before.items():
                slot.set(value)

    def store(self, result: Any, memory: Memory) -> None:
        """Copy into each buffer what the run has put in its place."""
        now: dict[Slot, Any] = {slot: slot.table.get(slot.name) for slot in self._buffers}
        new = {slot: value for slot, value in now.items() if value is not self._buffers[slot]}
        in_use = set(map(memory.home, tensors_in(result)))
        copies = {
            slot: value.clone()
            for slot, value in new.items()
            if slot.module is not self._model
            if _are_alike(value, old := self._buffers[slot]) and memory.home(old) not in in_use
        }
        for slot, value in copies.items():
            self._buffers[slot].copy_(value.detach())
        for slot, value in new.items():
            if slot.module is self._model:  # Export takes note of this one, if it is no input.
                setattr(slot.module, slot.name, value.clone() if torch.is_tensor(value) else value)
            elif slot not in copies and torch.is_tensor(value):
                owner = type(slot.module).__name__
                warnings.warn(f"the graph does not update `{slot.name}` of {owner}", stacklevel=1)


def with_state(model: nn.Module, run: Callable[[], Any]) -> Any:
    """The result of `run`, for an export that gets no other help."""
    with (state := State(model)).tracked():
        result = run()
    state.store(result, Memory())
    return result


def is_same(a: Any, b: Any) -> bool:
    return a is b or (type(a) is type(b) and type(a) in (int, float, str) and a == b)


def _are_alike(a: Any, b: Any) -> bool:
    if not torch.is_tensor(a) or not torch.is_tensor(b) or a.dtype != b.dtype:
        return False
    return list(map(private.formula_of, a.shape)) == list(map(private.formula_of, b.shape))

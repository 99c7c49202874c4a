"""Follows which tensors share memory in eager, where the graph has made a copy of one."""

from collections.abc import Iterable
from typing import Any

import torch

from traceready.backends.export.symbolic import private
from traceready.errors import TracereadyError


class SharedMemory(TracereadyError):
    """The model changes a tensor in place that, at some sizes, is also another one."""

    def __init__(self) -> None:
        super().__init__(
            "after a branch on a size, the model changes a tensor in place that it also reads "
            "under another name: clone it, or prepare with ignore='shape-branch'"
        )


class Memory:
    def __init__(self) -> None:
        self._homes: dict[int, int] = {}
        self._groups: dict[int, set[int]] = {}
        self._stale: set[int] = set()

    def home(self, tensor: torch.Tensor) -> int:
        """A key that is the same for all tensors that may be views of one another."""
        key = private.storage_key(tensor)
        return self._homes.get(key, key)

    def note_view(self, view: torch.Tensor, base: torch.Tensor) -> None:
        """For `reshape` and its kind, which copy at some sizes and not at others."""
        self._homes[private.storage_key(view)] = self.home(base)

    def note_choice(self, *tensors: torch.Tensor) -> None:
        """One of these stands for whichever of the others the model has chosen."""
        homes = set(map(self.home, tensors))
        group = homes.union(*(self._groups.get(home, ()) for home in homes))
        self._groups |= dict.fromkeys(group, group)

    def note_use(self, read: Iterable[Any], written: Iterable[torch.Tensor] = ()) -> None:
        """Raises if a tensor is read that has missed a change."""
        if self._stale and not self._stale.isdisjoint(map(self.home, read)):
            raise SharedMemory
        for home in map(self.home, written):
            self._stale |= self._groups.get(home, set()) - {home}

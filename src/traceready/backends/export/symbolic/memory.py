"""Follows which tensors share memory in eager, where the graph has made a copy of one."""

import operator
from collections.abc import Iterable
from typing import Any

import torch
from torch import fx

from traceready.backends.export.symbolic import private
from traceready.backends.export.symbolic.arms import Unfaithful
from traceready.runtime.private import is_mutable_operator, operator_name

_MAY_COPY = ("contiguous", "reshape", "flatten", "ravel")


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

    def may_be_one(self, a: torch.Tensor, b: torch.Tensor) -> bool:
        return self.home(a) in self._groups.get(self.home(b), ())

    def note_use(self, read: Iterable[Any], written: Iterable[torch.Tensor] = ()) -> None:
        """Raises if a tensor is read that has missed a change."""
        if self._stale and not self._stale.isdisjoint(map(self.home, read)):
            raise Unfaithful("a tensor has changed in place that is another one at some sizes")
        for home in map(self.home, written):
            self._stale |= self._groups.get(home, set()) - {home}


def depends_on_layout(graph: fx.Graph, results: Iterable[fx.Node] = ()) -> bool:
    """Whether a change in place may be seen or not, as `reshape` or its kind copies or does not."""
    paths: dict[Any, tuple[fx.Node, ...]] = {}  # The owner of the memory, then each such step.
    writes: dict[fx.Node, list[tuple[fx.Node, tuple[fx.Node, ...]]]] = {}

    def misses_a_change(read: Iterable[fx.Node]) -> bool:
        return any(
            written != tuple(step for step in path if step < write)  # A later copy has seen it.
            for path in map(paths.__getitem__, read)
            for write, written in writes.get(path[0], ())
        )

    for node in graph.nodes:
        if misses_a_change(node.all_input_nodes):
            return True
        paths[node], op = (node,), node.target
        if private.is_aten(op) and node.args and private.may_return_its_input(op):
            if path := paths.get(node.args[0] if isinstance(node.args[0], fx.Node) else None):
                paths[node] = (*path, node) if operator_name(op).startswith(_MAY_COPY) else path
                if is_mutable_operator(op):
                    writes.setdefault(path[0], []).append((node, path))
        elif op is operator.getitem:
            paths[node] = paths[node.args[0]]
    return misses_a_change([*results, *graph.find_nodes(op="placeholder")])

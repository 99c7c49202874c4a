"""The value that each node of a growing FX graph has on the example.

The tensors are fake: they have sizes, types and devices but no contents. So whatever comes out as
a plain Python value cannot depend on contents.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import fx

from traceready.log import swallowed
from traceready.runtime import overridden, quiet
from traceready.runtime.private import SymbolicSizes, flatten

UNKNOWN: Any = object()


class Evaluation(fx.Interpreter):
    def __init__(self, tracer: fx.Tracer) -> None:
        super().__init__(tracer.root, garbage_collect_values=False, graph=tracer.graph)
        self.tracer = tracer
        self.sizes = SymbolicSizes()
        self.is_running = False
        self._pending: list[fx.Node] = []

    def give(self, node: fx.Node, value: Any) -> None:
        """Set the value of an input."""
        self.env[node] = self._faked(value)

    def add(self, node: fx.Node) -> None:
        if node.op != "get_attr":
            self._pending.append(node)
        elif (held := self._attempt(self.run_node, node)) is not UNKNOWN:
            self.env[node] = held  # Read now, as `forward` may go on to replace the attribute.

    def value(self, node: fx.Node) -> Any:
        """Nodes run in order, since one may change the shape of another in place."""
        pending, self._pending = self._pending, []
        for step in pending:
            known = all(source in self.env for source in step.all_input_nodes)
            if known and step not in self.env and step.target is not torch._assert:
                result = self._attempt(self.run_node, step)
                if result is not UNKNOWN:
                    self.env[step] = result
        return self.env.get(node, UNKNOWN)

    def preview(self, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        """What a call on real tensors would return. They are not touched."""
        return self._attempt(lambda: function(*self._faked(args), **self._faked(kwargs)))

    def _attempt(self, function: Callable[..., Any], *args: Any) -> Any:
        unrecorded = overridden(
            self.tracer,
            call_module=lambda module, _, args, kwargs: module.forward(*args, **kwargs),
            getattr=lambda name, value, cache: value,
        )
        self.is_running = True
        try:
            with unrecorded, quiet(), self.sizes.mode:
                return function(*args)
        except Exception as error:
            swallowed("evaluating a node on fake tensors", error)
            return UNKNOWN
        finally:
            self.is_running = False

    def get_attr(self, target: Any, args: Any, kwargs: Any) -> Any:
        return self._faked(super().get_attr(target, args, kwargs))

    def _faked(self, value: Any) -> Any:
        leaves, rebuild = flatten(value)
        fake = self.sizes.fake
        return rebuild([fake(x, ()) if isinstance(x, torch.Tensor) else x for _, x in leaves])


def is_plain(value: Any) -> bool:
    """Whether a guard can compare `value`, which holds for no tensor and no symbol."""
    if isinstance(value, tuple | list):
        return all(map(is_plain, value))
    return isinstance(value, int | float | str | torch.dtype | torch.device | None)

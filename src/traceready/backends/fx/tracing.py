"""`symbolic_trace` for a given call: tensors are symbolic, every other argument is concrete."""

import inspect
from collections.abc import Callable
from typing import Any

import torch
from torch import fx, nn

from traceready.runtime.call import Call, positional_names
from traceready.runtime.copying import match_persistence
from traceready.runtime.locations import Locator
from traceready.runtime.nodes import CONSTANT, add_guard
from traceready.runtime.private import flatten


class _Tracer(fx.Tracer):
    """The stock tracer, with the call's own arguments as inputs and a source line on each node."""

    def __init__(self, model: nn.Module, call: Call) -> None:
        super().__init__()
        self.call = call
        self.locator = Locator(model)

    def create_node(self, *args: Any, **kwargs: Any) -> fx.Node:
        node = super().create_node(*args, **kwargs)
        location, _ = self.locator.here()
        if location:
            node.stack_trace = (
                f'File "{location.path}", line {location.line}, in forward\n    {location.code}\n'
            )
        return node

    def create_args_for_root(
        self, root_fn: Callable[..., Any], is_module: bool, concrete_args: Any = None
    ) -> Any:
        given = self.call.arguments
        declared = list(inspect.signature(root_fn).parameters)[1:]
        if declared == list(given) and all(map(torch.is_tensor, given.values())):
            return super().create_args_for_root(root_fn, is_module, concrete_args)
        order = [name for name in positional_names(self.root) if name in given]
        names = dict.fromkeys([*self.call.positions, *order, *given])
        inputs = {name: self._placeholder(name, given[name]) for name in names}
        values = {name: _symbolic(name, given[name], inputs[name]) for name in names}
        args = [values.pop(name) for name in self.call.positions]
        return lambda: root_fn(self.root, *args, **values), []

    def _placeholder(self, name: str, value: Any) -> fx.Proxy:
        kind = type(value) if isinstance(value, bool | int | float | str) else None
        return self.create_proxy("placeholder", name, (), {}, type_expr=kind)


def _symbolic(name: str, value: Any, proxy: Any) -> Any:
    """`value` with a proxy for each tensor, and a guard in the graph on each other leaf."""
    if isinstance(value, torch.Tensor):
        return proxy
    if isinstance(value, dict | list | tuple) and value:
        keys = list(value) if isinstance(value, dict) else range(len(value))
        size = proxy.tracer.create_proxy("call_function", len, (proxy,), {})
        add_guard(size, len(value), f"`{name}` has {len(value)} items")
        items = [_symbolic(f"{name}[{key!r}]", value[key], proxy[key]) for key in keys]
        return flatten(value)[1]([leaf for item in items for _, leaf in flatten(item)[0]])
    if isinstance(value, bool | int | float | str | None):
        add_guard(proxy, value, f"`{name}` is {value!r}")
    return value


def symbolic_trace(model: nn.Module, call: Call) -> fx.GraphModule:
    """Trace `model` into a GraphModule that takes exactly the arguments of `call`."""
    tracer = _Tracer(model, call)
    traced = tracer.trace(model)
    graph = fx.Graph()  # A graph remembers its tracer's class, which a pickle would then need.
    copies: dict[fx.Node, fx.Node] = {}
    for node in traced.nodes:
        copies[node] = graph.node_copy(node, copies.__getitem__)
    module = fx.GraphModule(model, graph, type(model).__name__)
    match_persistence(module, model)
    registered = dict(model.named_buffers(remove_duplicate=False))
    for name in dict(module.named_buffers()).keys() - registered.keys():
        for node in graph.find_nodes(op="get_attr", target=name):
            node.meta[CONSTANT] = True
    return module


def without_dead_code(module: fx.GraphModule) -> fx.GraphModule:
    """Remove the nodes that torch takes for dead, as whatever consumes the graph will."""
    module.graph.eliminate_dead_code()
    module.recompile()
    return module

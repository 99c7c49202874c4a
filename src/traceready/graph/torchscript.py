"""`torch.jit.trace` for any call, and a look inside TorchScript graphs."""

import inspect
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import torch
from torch import nn

from traceready.graph.call import Call
from traceready.graph.locations import Location, in_text
from traceready.graph.private import (
    ScriptGraph,
    ScriptNode,
    non_persistent_buffers,
    script_parameters,
)


def trace(model: nn.Module, call: Call) -> torch.jit.ScriptModule:
    """Trace `model`. With keyword or non-tensor arguments, the result takes just the tensors."""
    args = call.args
    if call.kwargs or len(call.leaves) != len(call.tensors):
        model, args = _taking_tensors(model, call), tuple(call.tensors.values())
    traced: torch.jit.ScriptModule = torch.jit.trace(model, args, check_trace=False, strict=False)
    return traced


def _identifier(name: str) -> str:
    return re.sub(r"\W+", "_", name).rstrip("_")


def _taking_tensors(model: nn.Module, call: Call) -> nn.Module:
    """A module with the same `state_dict` whose arguments are the tensors of `call`."""

    def forward(self: nn.Module, *tensors: torch.Tensor) -> Any:
        return call.with_leaves(dict(zip(call.tensors, tensors, strict=True))).apply(model)

    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    names = ["self", *map(_identifier, call.tensors)]
    vars(forward)["__signature__"] = inspect.Signature([inspect.Parameter(n, kind) for n in names])
    adapter: nn.Module = type(type(model).__name__, (nn.Module,), {"forward": forward})()
    adapter.training = model.training
    for name, child in model.named_children():
        adapter.add_module(name, child)
    for name, weight in model.named_parameters(recurse=False):
        adapter.register_parameter(name, weight)
    for name, buffer in model.named_buffers(recurse=False):
        adapter.register_buffer(name, buffer, name not in non_persistent_buffers(model))
    return adapter


def script_arguments(module: torch.jit.ScriptModule, call: Call, traced: bool) -> Call:
    """The call as `module` takes it. A trace has no inputs for what was not a tensor."""
    if not call.kwargs and len(call.leaves) == len(call.tensors):
        return call
    tensors = {_identifier(name): tensor for name, tensor in call.tensors.items()}
    parameters = script_parameters(module)
    if set(parameters) != set(tensors) and not traced:  # A loaded trace looks like a script.
        return call
    names = tuple(parameters if set(parameters) == set(tensors) else tensors)
    return Call(tuple(tensors[name] for name in names), {}, names)


def script_nodes(block: ScriptGraph) -> Iterator[ScriptNode]:
    """Every node of a graph, including those inside branches and loops."""
    for node in list(block.nodes()):
        yield node
        for inner in node.blocks():
            yield from script_nodes(inner)


def module_of_script_node(node: ScriptNode) -> str:
    return str(node.scopeName()).rpartition("/")[2].removeprefix("__module").removeprefix(".")


def of_script_node(node: ScriptNode) -> Location | None:
    stack = re.split(r"jit[/\\]_trace\.py", node.sourceRange())[0]  # The rest called the tracer.
    location = in_text(stack, first=True)
    return location and replace(location, module=module_of_script_node(node))

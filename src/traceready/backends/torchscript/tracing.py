"""`torch.jit.trace` for any call, and how to pass that call to the result."""

import inspect
import re
from typing import Any

import torch
from torch import nn

from traceready.backends.torchscript.private import (
    is_traced,
    script_parameters,
    trace_state_restored,
)
from traceready.runtime import Call
from traceready.runtime.private import non_persistent_buffers
from traceready.runtime.working import ready_to_run_unwatched, unwatched


def trace(model: nn.Module, call: Call) -> Any:
    """Trace `model`. With keyword or non-tensor arguments, the result takes just the tensors."""
    args = call.args
    ready_to_run_unwatched(model, call)
    if call.kwargs or len(call.leaves) != len(call.tensors):
        model, args = _taking_tensors(model, call), tuple(call.tensors.values())
    with trace_state_restored(), unwatched():
        return torch.jit.trace(model, args, check_trace=False, strict=False)


def _identifier(name: str) -> str:
    return re.sub(r"\W+", "_", name).rstrip("_")


def _taking_tensors(model: nn.Module, call: Call) -> nn.Module:
    """A module with the same `state_dict` whose arguments are the tensors of `call`."""

    def forward(self: nn.Module, *tensors: torch.Tensor) -> Any:
        return call.with_leaves(dict(zip(call.tensors, tensors, strict=True))).apply(model)

    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    names = ["self", *map(_identifier, call.tensors)]
    vars(forward)["__signature__"] = inspect.Signature([inspect.Parameter(n, kind) for n in names])
    wrapper: nn.Module = type(type(model).__name__, (nn.Module,), {"forward": forward})()
    wrapper.training = model.training
    for name, child in model.named_children():
        wrapper.add_module(name, child)
    for name, weight in model.named_parameters(recurse=False):
        wrapper.register_parameter(name, weight)
    for name, buffer in model.named_buffers(recurse=False):
        wrapper.register_buffer(name, buffer, name not in non_persistent_buffers(model))
    return wrapper


def script_arguments(module: torch.jit.ScriptModule, call: Call) -> Call:
    """The call as `module` takes it. A trace has no inputs for what was not a tensor."""
    if not call.kwargs and len(call.leaves) == len(call.tensors):
        return call
    tensors = {_identifier(name): tensor for name, tensor in call.tensors.items()}
    parameters = script_parameters(module)
    is_match = set(parameters) == set(tensors)
    if not is_match and not is_traced(module):  # A loaded trace looks like a script.
        return call
    names = tuple(parameters if is_match else tensors)
    return Call(tuple(tensors[name] for name in names), {}, names)

"""The private TorchScript APIs that traceready uses."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, TypeAlias

import torch
from torch import nn

from traceready.runtime import overridden

# TorchScript's graph classes have no public name and only partial type stubs.
ScriptGraph: TypeAlias = Any
ScriptNode: TypeAlias = Any
ScriptValue: TypeAlias = Any


def is_traced(module: torch.jit.ScriptModule) -> bool:
    return isinstance(module, torch.jit._trace.TracedModule)


def is_trace_root(module: nn.Module) -> bool:
    """Whether `jit.trace` was given this module, and not one that holds it."""
    return (torch.jit._trace._trace_module_map or {}).get("__module") is module


def is_scripted_as_child(caller: Any) -> bool:
    """Given the frame that called `__prepare_scriptable__`: whether a parent is being scripted."""
    return bool(caller.f_locals.get("memo"))


def trace_state_restored() -> AbstractContextManager[None]:
    """Undo what a trace that fails halfway leaves in torch's global state."""
    return overridden(torch.jit._trace, _trace_module_map=torch.jit._trace._trace_module_map)


@contextmanager
def outside_trace() -> Iterator[None]:
    """Let code run eagerly in the middle of a `jit.trace`."""
    core: Any = torch._C
    state = core._get_tracing_state()
    core._set_tracing_state(None)
    try:
        yield
    finally:
        core._set_tracing_state(state)


def script_types_kept_apart() -> AbstractContextManager[None]:
    """TorchScript remembers a class that failed to compile, and then hides the cause next time."""
    recursive = torch.jit._recursive
    return overridden(recursive, concrete_type_store=recursive.ConcreteTypeStore())


def script_as_written() -> AbstractContextManager[None]:
    """Stop TorchScript from rewriting a graph after a few calls, and from fusing its kernels."""
    return torch.jit._fuser.optimized_execution(False)


def operators_kept_whole() -> AbstractContextManager[object]:
    """Show an `OperatorHook` composite operators, which autograd otherwise splits up first."""
    return nullcontext() if torch.is_grad_enabled() else torch._C._AutoDispatchBelowAutograd()


def script_parameters(module: torch.jit.ScriptModule) -> list[str]:
    """The names of the arguments of a TorchScript module's `forward`, without `self`."""
    return [argument.name for argument in module._c._get_method("forward").schema.arguments[1:]]


def run_script_graph(graph: ScriptGraph, module: torch.jit.ScriptModule, *args: Any) -> Any:
    """Run an edited copy of `module`'s graph, which may have any number of outputs."""
    graph.makeMultiOutputIntoTuple()
    return torch._C._create_function_from_graph("forward", graph)(module._c, *args)


def inline_script_calls(graph: ScriptGraph) -> None:
    """Replace calls of submodules and functions by their bodies."""
    torch._C._jit_pass_inline(graph)


def clean_script_graph(graph: ScriptGraph) -> None:
    """Remove dead nodes, and raise if an edit left the graph malformed."""
    torch._C._jit_pass_dce(graph)
    torch._C._jit_pass_lint(graph)

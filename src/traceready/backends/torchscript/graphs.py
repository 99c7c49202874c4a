"""Look inside a TorchScript graph, and run one safely."""

import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any

import torch

from traceready.backends.torchscript.private import (
    ScriptGraph,
    ScriptNode,
    operators_kept_whole,
    run_script_graph,
    script_as_written,
    script_parameters,
)
from traceready.runtime import Call, Location
from traceready.runtime.bounds import BOUNDS_CHECKS
from traceready.runtime.locations import in_text
from traceready.runtime.private import OperatorHook, operator_errors, operator_name
from traceready.runtime.steps import Step, steps_in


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


def may_overrun(graph: ScriptGraph) -> bool:
    """Whether an inlined graph has an operator that trusts the sizes that it is given."""
    return any(graph.findNode(f"aten::{name}") is not None for name in BOUNDS_CHECKS)


@contextmanager
def running(checks_bounds: bool) -> Iterator[None]:
    """Run graphs unoptimised. With `checks_bounds`, a call that would overrun a tensor raises.

    With gradients on, the hook sees an LSTM only in pieces, and these check their own sizes.
    """

    def hook(operator: Any, args: Any, _: Any) -> None:
        BOUNDS_CHECKS.get(operator_name(operator), lambda *args: None)(*args)

    with operator_errors() as errors, script_as_written(), ExitStack() as stack:
        if checks_bounds:
            stack.enter_context(operators_kept_whole())
            stack.enter_context(OperatorHook(hook))
        try:
            yield
        except RuntimeError as error:
            if errors:  # The interpreter gives the line, but loses the text of a Python error.
                error.args = (f"{error}\nRuntimeError: {errors[0]}",)
            raise


def script_steps(module: torch.jit.ScriptModule, call: Call) -> list[Step]:
    """Run a copy of the module's graph that returns each of its tensors."""
    graph = module.inlined_graph.copy()
    graph.eraseOutput(0)
    origins = []
    for node in graph.nodes():
        for value in node.outputs():
            if value.type().kind() == "TensorType" and node.kind() != "prim::GetAttr":
                graph.registerOutput(value)
                origins.append((node.kind(), of_script_node(node), module_of_script_node(node)))
    keywords = [call.kwargs[name] for name in script_parameters(module) if name in call.kwargs]
    with running(may_overrun(graph)):
        values = run_script_graph(graph, module, *call.args, *keywords)
    values = [values] if isinstance(values, torch.Tensor) else values
    pairs = zip(origins, values, strict=True)
    return [step for origin, value in pairs for step in steps_in(*origin, value)]

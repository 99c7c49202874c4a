"""What the passes share."""

from typing import Any

from torch import fx
from torch.export import ExportedProgram

from traceready.errors import TracereadyError
from traceready.runtime import Location, copy_model, quiet
from traceready.runtime.nodes import operation, writes_in_place
from traceready.runtime.subgraphs import subgraphs_of, with_subgraphs


class PassError(TracereadyError):
    """A pass refused a graph or broke it. `name` says which pass."""

    def __init__(self, name: str, reason: str) -> None:
        super().__init__(f"{name}: {reason}")
        self.name = name


def as_module(graph: Any, name: str) -> fx.GraphModule:
    """The graph as a GraphModule, for the pass called `name`."""
    if isinstance(graph, ExportedProgram):
        with quiet():
            graph = graph.module()
    if not isinstance(graph, fx.GraphModule):
        raise PassError(name, f"needs a GraphModule or ExportedProgram, got {type(graph).__name__}")
    return graph


def editable(graph: Any, name: str) -> fx.GraphModule:
    """A GraphModule that the pass may change."""
    with quiet():
        return copy_model(as_module(graph, name))


def _has_effect(node: fx.Node) -> bool:
    if node.is_impure() or node.op == "call_module":  # A module may work in place, or keep state.
        return True
    if node.op == "get_attr":
        return False
    inner = (one for part in subgraphs_of(node) for one in part.module.graph.nodes)
    if any(one.op.startswith("call") and _has_effect(one) for one in inner):
        return True
    updates_statistics = operation(node) in ("batch_norm", "instance_norm")
    return updates_statistics or writes_in_place(node.target, node.kwargs)


def remove_dead_code(module: fx.GraphModule) -> None:
    """Unlike torch's default, this keeps writes in place whose result is not used."""
    for part in with_subgraphs(module):
        part.graph.eliminate_dead_code(_has_effect)
        part.graph.lint()
        part.recompile()


def at(location: Location | None) -> str:
    """Where something is, for an error message."""
    return f"at {location}: {location.code}" if location else "at a line that was not recorded"

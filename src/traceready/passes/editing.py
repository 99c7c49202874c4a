"""What the passes share."""

import operator
from typing import Any

from torch import fx
from torch.export import ExportedProgram

from traceready.errors import TracereadyError
from traceready.graph import Location, copy_model, quiet
from traceready.graph.private import writes_in_place

_WRITERS = {operator.setitem, setattr} | {
    getattr(operator, f"i{name}")
    for name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "and", "or", "xor")
}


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


def operation(node: fx.Node) -> str:
    """The plain name of what a node calls: `add` for `operator.add`, `.add` and `aten.add`."""
    name = node.target if isinstance(node.target, str) else node.target.__name__
    return name.rpartition(".")[2] if node.op == "call_module" else name.partition(".")[0]


def _has_effect(node: fx.Node) -> bool:
    if node.is_impure() or node.op == "call_module":  # A module may work in place, or keep state.
        return True
    if node.op == "get_attr":
        return False
    name = operation(node)
    by_name = name.endswith("_") and not name.endswith("__") and name not in vars(operator)
    by_flag = node.kwargs.get("inplace") is True or "out" in node.kwargs
    statistics = name in ("batch_norm", "instance_norm")
    return (
        by_name or by_flag or statistics or node.target in _WRITERS or writes_in_place(node.target)
    )


def remove_dead_code(module: fx.GraphModule) -> None:
    """Unlike torch's default, this keeps writes in place whose result is not used."""
    module.graph.eliminate_dead_code(_has_effect)
    module.graph.lint()
    module.recompile()


def at(location: Location | None) -> str:
    """Where something is, for an error message."""
    return f"at {location}: {location.code}" if location else "at a line that was not recorded"

"""The graphs inside a graph: the arms of `cond`, and the bodies of loops and the like."""

from collections.abc import Iterator
from typing import NamedTuple

from torch import fx

from traceready.runtime.private import higher_order_name

_ROLES = {"cond": ("then", "else"), "while_loop": ("test", "body")}

OPERANDS_AT = {"cond": 3, "while_loop": 3, "scan": 3}
"""For the operators of control flow, the argument that lists what their graphs read from outside.

Those are the last inputs of each such graph.
"""


class Subgraph(NamedTuple):
    caller: fx.Node
    """The node of the operator that runs it."""
    role: str
    path: str
    """Its dotted name, from the outermost graph."""
    module: fx.GraphModule

    @property
    def operator(self) -> str:
        return str(higher_order_name(self.caller.target))


def subgraphs_of(node: fx.Node) -> Iterator[Subgraph]:
    """The graphs that one node runs itself."""
    name, owner = higher_order_name(node.target), node.graph.owning_module
    reads = [one for one in node.args if isinstance(one, fx.Node) and one.op == "get_attr"]
    modules = dict(owner.named_modules(remove_duplicate=False)) if name and owner else {}
    roles = iter(_ROLES.get(name or "", ()))
    for path in (str(read.target) for read in reads):
        if isinstance(module := modules.get(path), fx.GraphModule):
            yield Subgraph(node, next(roles, "body"), path, module)


def subgraphs(module: fx.GraphModule) -> Iterator[Subgraph]:
    """All graphs inside `module`, however deep, each before those inside it."""
    for node in module.graph.nodes:
        for found in subgraphs_of(node):
            yield found
            for inner in subgraphs(found.module):
                yield inner._replace(path=f"{found.path}.{inner.path}")


def with_subgraphs(module: fx.GraphModule) -> list[fx.GraphModule]:
    """`module` and all graphs inside it, each once."""
    return list(dict.fromkeys([module, *(found.module for found in subgraphs(module))]))

"""Move the tensor constants of subgraphs to the outermost graph, which passes them in.

Inside an arm, a constant does not follow a move to a device, and torch can neither save the graph
nor convert it to ONNX.
"""

from itertools import count
from operator import attrgetter

import torch
from torch import fx
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, InputSpec, TensorArgument

from traceready.runtime.locations import of_node
from traceready.runtime.private import fake_like
from traceready.runtime.subgraphs import OPERANDS_AT, subgraphs_of


def hoist_constants(module: fx.GraphModule) -> list[fx.Node]:
    """Change `module` in place. Returns its new nodes, each of which reads a constant."""
    reads: list[fx.Node] = []
    for node in list(module.graph.nodes):
        parts = list(subgraphs_of(node))
        if not parts or parts[0].operator not in OPERANDS_AT:
            continue
        for part in parts:
            hoist_constants(part.module)
            for inner in _tensor_reads(part.module):
                reads.append(outer := _read_outside(module, node, inner))
                at = OPERANDS_AT[part.operator]
                node.update_arg(at, (*node.args[at], outer))
                for other in dict.fromkeys(one.module for one in parts):
                    given = _last_input(other, outer.name, inner)
                    if other is part.module:
                        _replace(inner, given)
                    other.recompile()
    if reads:
        module.recompile()
    return reads


def hoist_into_inputs(program: ExportedProgram) -> None:
    """The same for a program, in which each becomes a lifted constant."""
    module, specs = program.graph_module, program.graph_signature.input_specs
    for read in hoist_constants(module):
        name = _unused("lifted_tensor_", [*program.constants, *program.state_dict])
        program.constants[name] = attrgetter(str(read.target))(module)
        inputs = module.graph.find_nodes(op="placeholder")
        at = next((i for i, s in enumerate(specs) if s.kind is InputKind.USER_INPUT), len(specs))
        with module.graph.inserting_before(inputs[at] if at < len(inputs) else inputs[-1].next):
            given = module.graph.placeholder(f"c_{name}")
        given.meta = dict(read.meta)
        given.meta["val"] = fake_like(program.constants[name], [n.meta.get("val") for n in inputs])
        specs.insert(at, InputSpec(InputKind.CONSTANT_TENSOR, TensorArgument(given.name), name))
        _replace(read, given)
        module.recompile()


def _tensor_reads(module: fx.GraphModule) -> list[fx.Node]:
    reads = module.graph.find_nodes(op="get_attr")
    return [read for read in reads if torch.is_tensor(attrgetter(read.target)(module))]


def _read_outside(module: fx.GraphModule, caller: fx.Node, inner: fx.Node) -> fx.Node:
    name = _unused("_tensor_constant", dir(module))
    module.register_buffer(name, attrgetter(str(inner.target))(inner.graph.owning_module), False)
    with module.graph.inserting_before(caller):
        outer: fx.Node = module.graph.get_attr(name)
    source = next(filter(of_node, (inner, *inner.users)), caller)
    outer.meta = inner.meta | {"stack_trace": source.meta.get("stack_trace")}
    return outer


def _last_input(module: fx.GraphModule, name: str, like: fx.Node) -> fx.Node:
    first = next(node for node in module.graph.nodes if node.op != "placeholder")
    with module.graph.inserting_before(first):
        given: fx.Node = module.graph.placeholder(f"outer{name}")
    given.target = given.name
    given.meta["val"] = like.meta.get("val")
    return given


def _replace(read: fx.Node, given: fx.Node) -> None:
    graph, target = read.graph, str(read.target)
    read.replace_all_uses_with(given)
    graph.erase_node(read)
    if graph.owning_module and not graph.find_nodes(op="get_attr", target=target):
        path, _, name = target.rpartition(".")
        delattr(graph.owning_module.get_submodule(path), name)


def _unused(stem: str, taken: list[str]) -> str:
    return next(name for i in count() if (name := f"{stem}{i}") not in taken)

"""Attention gives zeros for a query whose keys are all masked, as with padding on the left.

torch's translation to ONNX gives the mean of the values there, or NaN.
"""

from typing import Any

import torch
from torch import fx
from torch.export import ExportedProgram
from torch.export.graph_signature import TensorArgument

from traceready.runtime.subgraphs import with_subgraphs

aten = torch.ops.aten


def zero_masked_queries(program: ExportedProgram) -> None:
    """Change `program` in place."""
    attention = aten.scaled_dot_product_attention.default
    for module in with_subgraphs(program.graph_module):
        for node in module.graph.find_nodes(op="call_function", target=attention):
            if mask := node.args[3] if len(node.args) > 3 else node.kwargs.get("attn_mask"):
                result = _zeroed(node, mask)
                for spec in program.graph_signature.output_specs:
                    if spec.arg.name == node.name and module is program.graph_module:
                        spec.arg = TensorArgument(result.name)
        module.recompile()


def _zeroed(node: fx.Node, mask: fx.Node) -> fx.Node:
    users, graph = list(node.users), node.graph

    def add(function: Any, *args: Any) -> fx.Node:
        new: fx.Node = graph.call_function(function, args)
        new.meta = {k: node.meta[k] for k in node.meta.keys() & {"stack_trace", "nn_module_stack"}}
        new.meta["val"] = function(*fx.node.map_arg(args, lambda one: one.meta["val"]))
        return new

    with graph.inserting_before(node.next):
        if mask.meta["val"].dtype != torch.bool:
            mask = add(aten.ne.Scalar, mask, -torch.inf)
        sees = add(aten.any.dim, mask, -1, True)
        result = add(aten.masked_fill.Scalar, node, add(aten.logical_not.default, sees), 0)
    result.meta["val"] = node.meta["val"]
    for user in users:
        user.replace_input_with(node, result)
    return result

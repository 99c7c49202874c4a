"""A result that is a constant number, such as a setting in a cache, stops torch's exporter."""

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import TensorArgument

_TYPES = {bool: torch.bool, int: torch.int64, float: torch.float64}


def numbers_as_tensors(program: ExportedProgram) -> None:
    """Change `program` in place."""
    graph, full = program.graph, torch.ops.aten.full.default
    output = graph.output_node()
    results = list(output.args[0])
    examples = [node.meta.get("val") for node in graph.find_nodes(op="placeholder")]
    like = next(filter(torch.is_tensor, examples), None)
    for index, number in enumerate(results):
        if like is not None and (dtype := _TYPES.get(type(number))):
            with graph.inserting_before(output):
                node = results[index] = graph.call_function(full, ([], number), {"dtype": dtype})
            node.meta["val"] = like.new_empty((), dtype=dtype)
            program.graph_signature.output_specs[index].arg = TensorArgument(node.name)
    output.args = (tuple(results),)
    program.graph_module.recompile()

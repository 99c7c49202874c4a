"""Graphs made by torch's own tracers, with none of traceready's capturing."""

import io
from functools import reduce

import torch
from torch import fx
from torch.export import Dim


def stock_graph(target, model, *args):
    """Capture `model` with every axis left free. The graph is called like the model."""
    if target == "fx":
        return fx.symbolic_trace(model)
    if target == "trace":
        return torch.jit.trace(model, args)
    if target == "script":
        return torch.jit.script(model)
    shapes = tuple((Dim.AUTO,) * tensor.dim() for tensor in args)
    program = torch.export.export(model, args, dynamic_shapes=shapes)
    if target == "export":
        return program.module()
    assert target == "onnx", target
    onnx = torch.onnx.export(program, dynamo=True, verbose=False)
    return lambda *tensors: onnx(*tensors)[0]


def program_type(target):
    """The class of torch's own object for a graph. Looked up late, as a torch may lack it."""
    names = {
        "fx": "fx.GraphModule",
        "trace": "jit.ScriptModule",
        "script": "jit.ScriptModule",
        "export": "export.ExportedProgram",
        "onnx": "onnx.ONNXProgram",
    }
    return reduce(getattr, names[target].split("."), torch)


def only_output(output):
    """The result of a graph with one output, which ONNX gives in a sequence."""
    return output[0] if isinstance(output, list | tuple) else output


def reloaded(script_module):
    """A TorchScript module after saving and loading."""
    file = io.BytesIO()
    torch.jit.save(script_module, file)
    return torch.jit.load(io.BytesIO(file.getvalue()))

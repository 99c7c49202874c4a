"""`torch.onnx.export` of an exported program, run with ONNX Runtime."""

import ast
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import nn

from traceready.backends.export import export, frozen_in
from traceready.backends.onnx.session import Session, align, runs_on_cuda
from traceready.runtime import Backend, Call, Captured, Dims
from traceready.runtime.backend import FrozenValues
from traceready.runtime.locations import in_text
from traceready.runtime.steps import Step, steps_in


class Onnx(Backend):
    entry_point = "onnx.ONNXProgram"
    program_type = "torch.onnx:ONNXProgram"
    packages = ("onnx", "onnxscript", "onnxruntime")
    takes_axes = has_own_random = True
    follows_mode = is_movable = is_quick = False

    def program_of(self, model: nn.Module, call: Call, dims: Dims) -> Any:
        return torch.onnx.export(export(model, call, dims), dynamo=True, verbose=False)

    def module(self, program: Any) -> None:
        return None

    def runner(self, graph: Captured) -> Session:
        return Session(graph.program.model, graph.example.device)

    def copy(self, program: Any) -> Any:
        return program  # It has no state.

    def save(self, program: Any, file: Path) -> None:
        program.save(file)  # It always runs from a file.

    def align(self, got: dict[str, Any], want: dict[str, Any]) -> None:
        align(got, want)

    def remarks(self, graph: Captured) -> Iterator[str]:
        if graph.example.device.type == "cuda" and not runs_on_cuda():
            yield "ONNX Runtime ran on the CPU: this build has no CUDA provider"

    def steps(self, graph: Captured, call: Call) -> list[Step]:
        model = graph.program.model.clone()
        nodes = [node for node in model.graph if node.op_type != "Constant" and _is_tensor(node)]
        model.graph.outputs.clear()
        model.graph.outputs.extend(node.outputs[0] for node in nodes)
        steps: list[Step] = []
        for node, value in zip(nodes, Session(model, graph.example.device)(call), strict=True):
            scopes = ast.literal_eval(node.metadata_props.get("pkg.torch.onnx.name_scopes", "[]"))
            module = scopes[-2] if len(scopes) > 1 else None
            location = in_text(node.metadata_props.get("pkg.torch.onnx.stack_trace", ""))
            steps += steps_in(
                node.name, location and replace(location, module=module), module, value
            )
        return steps

    def frozen_values(self, graph: Captured, model: nn.Module, call: Call) -> FrozenValues:
        return frozen_in(graph.program.exported_program, call)  # ONNX has dropped its guards.


def _is_tensor(node: Any) -> bool:
    return type(node.outputs[0].type).__name__ == "TensorType"

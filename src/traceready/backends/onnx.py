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
from traceready.runtime import Backend, Call, Captured, Dims
from traceready.runtime.backend import FrozenValues
from traceready.runtime.locations import in_text
from traceready.runtime.steps import Step, steps_in

_CUDA = "CUDAExecutionProvider"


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

    def runner(self, graph: Captured) -> "_Session":
        return _Session(graph.program.model, graph.example.device)

    def copy(self, program: Any) -> Any:
        return program  # It has no state.

    def save(self, program: Any, file: Path) -> None:
        program.save(file)  # It always runs from a file.

    def align(self, got: dict[str, Any], want: dict[str, Any]) -> None:
        """ONNX returns a flat list of tensors, also for numbers, and nothing else."""
        for name in [n for n, v in want.items() if not isinstance(v, torch.Tensor | int | float)]:
            del want[name]
        values = list(got.values())
        got.clear()
        names = [*want, *(f"output number {i + 1}" for i in range(len(want), len(values)))]
        for name, value in zip(names, values, strict=False):
            is_number = isinstance(want.get(name), int | float) and value.numel() == 1
            got[name] = value.item() if is_number else value

    def remarks(self, graph: Captured) -> Iterator[str]:
        if graph.example.device.type == "cuda" and not _runs_on_cuda():
            yield "ONNX Runtime ran on the CPU: this build has no CUDA provider"

    def steps(self, graph: Captured, call: Call) -> list[Step]:
        model = graph.program.model.clone()
        nodes = [node for node in model.graph if node.op_type != "Constant" and _is_tensor(node)]
        model.graph.outputs.clear()
        model.graph.outputs.extend(node.outputs[0] for node in nodes)
        steps: list[Step] = []
        for node, value in zip(nodes, _Session(model, graph.example.device)(call), strict=True):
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


def _runs_on_cuda() -> bool:
    """Whether the installed ONNX Runtime is a build for GPUs."""
    import onnxruntime

    return _CUDA in onnxruntime.get_available_providers()


class _Session:
    """Takes a call, and returns the graph's outputs as a flat list of tensors on the CPU."""

    def __init__(self, model: Any, device: torch.device) -> None:
        """`model` is the `onnx_ir.Model` of an ONNXProgram."""
        import onnx_ir
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4
        options.intra_op_num_threads = torch.get_num_threads()
        providers: list[Any] = ["CPUExecutionProvider"]
        if device.type == "cuda" and _runs_on_cuda():
            providers.insert(0, (_CUDA, {"device_id": device.index or 0, "use_tf32": 0}))
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            path = Path(folder, "model.onnx")  # One protobuf message holds at most 2 GB.
            onnx_ir.save(model, path, external_data="weights")
            self._session = onnxruntime.InferenceSession(path, options, providers)

    def __call__(self, call: Call) -> list[torch.Tensor]:
        names = [entry.name for entry in self._session.get_inputs()]
        values = list(call.tensors.values())
        if len(names) > len(values):  # The exporter can keep numbers as inputs.
            leaves = call.leaves.values()
            values = [
                torch.as_tensor(v) for v in leaves if isinstance(v, torch.Tensor | int | float)
            ]
        arrays = [value.detach().cpu().numpy() for value in values]
        outputs = self._session.run(None, dict(zip(names, arrays, strict=True)))
        return [torch.as_tensor(part) for output in outputs for part in _parts(output)]


def _parts(output: Any) -> list[Any]:
    return output if isinstance(output, list) else [output]

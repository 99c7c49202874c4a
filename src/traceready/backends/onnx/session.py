"""Run an ONNX graph with ONNX Runtime, on the arguments that the model would get."""

import tempfile
from pathlib import Path
from typing import Any

import torch

from traceready.runtime import Call

_CUDA = "CUDAExecutionProvider"


def runs_on_cuda() -> bool:
    """Whether the installed ONNX Runtime is a build for GPUs."""
    import onnxruntime

    return _CUDA in onnxruntime.get_available_providers()


class Session:
    """Takes a call, and returns the graph's outputs as a flat list of tensors on the CPU."""

    def __init__(self, model: Any, device: torch.device) -> None:
        """`model` is the `onnx_ir.Model` of an ONNXProgram."""
        import onnx_ir
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4
        options.intra_op_num_threads = torch.get_num_threads()
        providers: list[Any] = ["CPUExecutionProvider"]
        if device.type == "cuda" and runs_on_cuda():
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


def align(got: dict[str, Any], want: dict[str, Any]) -> None:
    """ONNX returns a flat list of tensors, also for numbers, and nothing else."""
    for name in [n for n, v in want.items() if not isinstance(v, torch.Tensor | int | float)]:
        del want[name]
    values = list(got.values())
    got.clear()
    names = [*want, *(f"output number {i + 1}" for i in range(len(want), len(values)))]
    for name, value in zip(names, values, strict=False):
        is_number = isinstance(want.get(name), int | float) and value.numel() == 1
        got[name] = value.item() if is_number else value

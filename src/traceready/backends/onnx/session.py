"""Run an ONNX graph with ONNX Runtime, on the arguments that the model would get."""

import ctypes
import re
import tempfile
from pathlib import Path
from typing import Any

import torch

from traceready.runtime import Call

_CUDA = "CUDAExecutionProvider"
_ORIGINAL_NAME = "pkg.torch.onnx.original_node_name"  # What `input_names` has replaced.
_NOT_IN_NUMPY = re.compile("bfloat16|float8")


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
        self._aliases = {
            value.name: value.metadata_props.get(_ORIGINAL_NAME, value.name)
            for value in model.graph.inputs
        }

    def __call__(self, call: Call) -> list[torch.Tensor]:
        names = [entry.name for entry in self._session.get_inputs()]
        values = _by_name(names, call) or _by_name([self._aliases[n] for n in names], call)
        if not values:
            values = list(call.tensors.values())
            if len(names) > len(values):
                values = list(_feedable(call).values())
        feed = dict(zip(names, map(_to_runtime, values), strict=True))
        if any(_NOT_IN_NUMPY.search(entry.type) for entry in self._session.get_outputs()):
            return [_from_runtime(value) for value in self._session.run_with_ort_values(None, feed)]
        outputs = self._session.run(None, feed)
        return [torch.as_tensor(part) for output in outputs for part in _parts(output)]


def _feedable(call: Call) -> dict[str, torch.Tensor]:
    """The tensors and the numbers of a call, as the exporter can keep numbers as inputs."""
    leaves = call.leaves.items()
    return {n: torch.as_tensor(v) for n, v in leaves if isinstance(v, torch.Tensor | int | float)}


def _by_name(names: list[str], call: Call) -> list[torch.Tensor]:
    """The argument for each input, or nothing unless each name picks one argument of its own."""
    given = _feedable(call)
    paths: list[str] = []
    for name in map(_words, names):
        # The exporter may put `kwargs_` before a name, and a number after it.
        spellings = (name, name.removeprefix("kwargs_"), re.sub(r"_\d+$", "", name))
        matches = ([path for path in given if _words(path) == one] for one in spellings)
        if len(found := next(filter(None, matches), [])) != 1 or found[0] in paths:
            return []
        paths += found
    return [given[path] for path in paths]


def _words(name: str) -> str:
    """A path as the exporter spells it: `batch['Image'][0]` becomes `batch_image_0`."""
    return "_".join(re.findall("[a-z0-9]+", name.lower()))


def _to_runtime(tensor: torch.Tensor) -> Any:
    """An OrtValue. A complex tensor becomes pairs of floats, as the exporter expects."""
    import onnx_ir.tensor_adapters
    from onnxruntime import OrtValue

    tensor = tensor.detach().cpu().resolve_conj().resolve_neg()
    tensor = (torch.view_as_real(tensor) if tensor.is_complex() else tensor).contiguous()
    if not _NOT_IN_NUMPY.search(str(tensor.dtype)):
        return OrtValue.ortvalue_from_numpy(tensor.numpy())
    bits = tensor.view(torch.uint16 if tensor.itemsize == 2 else torch.uint8).numpy()
    kind = onnx_ir.tensor_adapters.from_torch_dtype(tensor.dtype)
    return OrtValue.ortvalue_from_numpy_with_onnx_type(bits, int(kind))


def _from_runtime(value: Any) -> torch.Tensor:
    """A copy of an OrtValue's bytes, which works for the types that numpy lacks too."""
    import onnx_ir.tensor_adapters

    dtype = onnx_ir.tensor_adapters.to_torch_dtype(onnx_ir.DataType(value.element_type()))
    tensor = torch.empty(value.shape(), dtype=dtype, device="cpu")
    if tensor.numel():
        ctypes.memmove(tensor.data_ptr(), value.data_ptr(), tensor.nbytes)
    return tensor


def _parts(output: Any) -> list[Any]:
    return output if isinstance(output, list) else [output]


def align(got: dict[str, Any], want: dict[str, Any]) -> None:
    """ONNX returns a flat list of tensors, also for numbers, and complex values as pairs."""
    for name in [n for n, v in want.items() if not isinstance(v, torch.Tensor | int | float)]:
        del want[name]
    values = list(got.values())
    got.clear()
    names = [*want, *(f"output number {i + 1}" for i in range(len(want), len(values)))]
    for name, value in zip(names, values, strict=False):
        expected = want.get(name)
        if isinstance(expected, torch.Tensor) and expected.is_complex():
            is_pairs = value.shape[-1:] == (2,) and value.dtype == expected.real.dtype
            value = torch.complex(*value.unbind(-1)) if is_pairs else value
        is_number = isinstance(expected, int | float) and value.numel() == 1
        got[name] = value.item() if is_number else value

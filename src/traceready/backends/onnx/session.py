"""Run an ONNX graph with ONNX Runtime, on the arguments that the model would get."""

import ctypes
import re
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar
from weakref import WeakSet

import torch

from traceready.backends.onnx.names import arguments_for, results_for
from traceready.errors import TracereadyError
from traceready.log import swallowing
from traceready.runtime import Call
from traceready.runtime.lending import is_lending

_CPU, _CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"
_NOT_IN_NUMPY = re.compile("bfloat16|float8")


class Session:
    """Takes a call, and returns the graph's outputs as a flat list of tensors on the CPU."""

    _open: ClassVar[WeakSet["Session"]] = WeakSet()
    """Each holds all the weights, so only the one that ran last stays open."""

    def __init__(self, model: Any, device: torch.device, chosen: Sequence[str] = ()) -> None:
        """`model` is the `onnx_ir.Model` of an ONNXProgram. For `chosen`, see `paths_of`."""
        self._model, self._device = model, device
        self._inputs, self._chosen = inputs_of(model), chosen
        self._runtimes: list[Any] = []
        """Each call goes through all. A guard or a bad index raises on the CPU, which is first."""

    @property
    def why_on_cpu(self) -> str | None:
        """For a call on a GPU, why the graph does not run there, if it does not."""
        import onnxruntime

        if self._device.type != "cuda":
            return None
        if _CUDA not in onnxruntime.get_available_providers():
            return "this build has no CUDA provider"
        is_used = _CUDA in self._opened()[-1].get_providers()
        return None if is_used else "its CUDA provider could not be loaded"

    def _opened(self) -> list[Any]:
        import onnx_ir
        import onnxruntime

        if self._runtimes:
            return self._runtimes
        while self._open:
            self._open.pop()._runtimes = []
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4
        options.intra_op_num_threads = torch.get_num_threads()
        if is_lending():
            options.add_session_config_entry("session.disable_prepacking", "1")  # It copies them.
        providers: list[Any] = [_CPU]
        if self._device.type == "cuda" and _CUDA in onnxruntime.get_available_providers():
            providers.insert(0, (_CUDA, {"device_id": self._device.index or 0, "use_tf32": 0}))
        runtimes = []
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            path = Path(folder, "model.onnx")  # One protobuf message holds at most 2 GB.
            onnx_ir.save(self._model, path, external_data="weights")
            runtimes.append(onnxruntime.InferenceSession(path, options, providers))
            runtimes[0].disable_fallback()
            if _CUDA in runtimes[0].get_providers():
                with swallowing("opening a graph on the CPU, which lacks some of the kernels"):
                    runtimes.insert(0, onnxruntime.InferenceSession(path, options, [_CPU]))
        self._runtimes = runtimes
        self._open.add(self)
        return runtimes

    def __call__(self, call: Call) -> list[torch.Tensor]:
        given, paths = _feedable(call), paths_of(self._inputs, call, self._chosen)
        names, values = [value.name for value in self._inputs], [given[path] for path in paths]
        feed = dict(zip(names, map(_to_runtime, values), strict=True))
        return [_run(runtime, feed) for runtime in self._opened()][-1]


def _run(runtime: Any, feed: dict[str, Any]) -> list[torch.Tensor]:
    if any(_NOT_IN_NUMPY.search(entry.type) for entry in runtime.get_outputs()):
        return [_from_runtime(value) for value in runtime.run_with_ort_values(None, feed)]
    return [torch.as_tensor(part) for output in runtime.run(None, feed) for part in _parts(output)]


def _feedable(call: Call) -> dict[str, torch.Tensor]:
    """The tensors and the numbers of a call, as the exporter can keep numbers as inputs."""
    leaves = call.leaves.items()
    return {n: torch.as_tensor(v) for n, v in leaves if isinstance(v, torch.Tensor | int | float)}


def inputs_of(model: Any) -> list[Any]:
    """Without the weights, which a file may list among its inputs."""
    return [value for value in model.graph.inputs if value.name not in model.graph.initializers]


def paths_of(inputs: Sequence[Any], call: Call, chosen: Sequence[str]) -> list[str]:
    """The argument for each input: by the user's `chosen` names, by name, or in order."""
    paths, names = list(_feedable(call)), [value.name for value in inputs]
    varying = {*call.tensors, *call.numbers}
    tensors = [path for path in paths if path in varying]
    in_order = tensors if len(names) <= len(tensors) else paths
    if not chosen and (found := arguments_for(inputs, paths)):
        return found
    by_name = dict(zip(chosen or names, in_order, strict=False))
    if len(chosen or names) != len(in_order) or not by_name.keys() >= {*names}:
        raise TracereadyError(
            f"the graph's inputs ({', '.join(names)}) do not match the call's "
            f"({', '.join(tensors)}): give `input_names`, with a name for each of the call's"
        )
    return [by_name[name] for name in names]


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


def align(outputs: Sequence[Any], got: dict[str, Any], want: dict[str, Any]) -> None:
    """ONNX returns a flat list of tensors, also for numbers, and complex values as pairs."""
    for name in [n for n, v in want.items() if not isinstance(v, torch.Tensor | int | float)]:
        del want[name]
    values = list(got.values())
    got.clear()
    if len(outputs) == len(values) and (names := results_for(outputs, [*want])):
        for name in [n for n, v in want.items() if n not in names and not torch.is_tensor(v)]:
            del want[name]  # The exporter leaves out a result that is a constant.
    else:
        names = [*want, *(f"output number {i + 1}" for i in range(len(want), len(values)))]
    for name, value in zip(names, values, strict=False):
        expected = want.get(name)
        if isinstance(expected, torch.Tensor) and expected.is_complex():
            is_pairs = value.shape[-1:] == (2,) and value.dtype == expected.real.dtype
            value = torch.complex(*value.unbind(-1)) if is_pairs else value
        is_number = isinstance(expected, int | float) and value.numel() == 1
        got[name] = value.item() if is_number else value

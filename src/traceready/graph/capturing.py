"""Capture a copy of a model with torch's stock tools."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from importlib.util import find_spec
from operator import attrgetter
from typing import Any

import torch
from torch import fx, nn
from torch.export import ExportedProgram

from traceready.errors import TracereadyError
from traceready.graph.axes import Axes, Dims, as_dims
from traceready.graph.bounds import may_overrun, script_in_bounds
from traceready.graph.call import Call
from traceready.graph.copying import copy_model, copy_program
from traceready.graph.locations import Location, Locator, enter, summarise
from traceready.graph.onnx_runtime import OnnxSession
from traceready.graph.private import is_traced, script_as_written, tracer_state_restored
from traceready.graph.sandbox import quiet, seeded
from traceready.graph.symbolic import symbolic_trace
from traceready.graph.torchscript import script_arguments, trace
from traceready.targets import ALL_TARGETS, EXPORT, FX, ONNX, SCRIPT, TRACE, parse_targets

CAPTURE_SEED = 0

_ENTRY_POINTS = {
    FX: "fx.symbolic_trace",
    TRACE: "jit.trace",
    SCRIPT: "jit.script",
    EXPORT: "export.export",
    ONNX: "onnx.ONNXProgram",
}


class CaptureError(TracereadyError):
    """A tracer refused the model. `__cause__` is its own error."""

    def __init__(self, target: str, reason: str, location: Location | None) -> None:
        super().__init__(
            f"{target} capture failed: {reason}" + (f" at {location}" if location else "")
        )
        self.target, self.reason, self.location = target, reason, location


@dataclass(eq=False)
class Captured:
    """A captured graph. Call it with the same arguments as the model."""

    target: str
    program: Any
    """torch's own object: a GraphModule, ScriptModule, ExportedProgram or ONNXProgram."""
    example: Call

    @cached_property
    def module(self) -> nn.Module | None:
        """The graph as a module. ONNX has none."""
        if self.target == ONNX:
            return None
        module: nn.Module = self.program.module() if self.target == EXPORT else self.program
        return module

    @cached_property
    def _session(self) -> OnnxSession:
        return OnnxSession(self.program.model, self.device)

    @cached_property
    def _may_overrun(self) -> bool:
        return self.target in (TRACE, SCRIPT) and may_overrun(self.program.inlined_graph)

    @property
    def device(self) -> torch.device:
        return self.example.device

    def arguments(self, call: Call) -> Call:
        """The call as the graph itself takes it."""
        if call.kwargs.keys() == self.example.kwargs.keys():
            call = Call(call.args, {k: call.kwargs[k] for k in self.example.kwargs}, call.positions)
        if self.target in (TRACE, SCRIPT):
            return script_arguments(self.program, call, self.target == TRACE)
        return call

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Run the graph. ONNX returns a flat list of tensors."""
        if len(args) != len(self.example.args):
            raise TypeError(f"the graph takes {len(self.example.args)} positional arguments")
        call = self.arguments(Call(args, kwargs, self.example.positions))
        if self.module is None:
            return self._session(call)
        with script_as_written(), script_in_bounds(self._may_overrun):
            return call.apply(self.module)

    def copy(self) -> "Captured":
        """A graph with state of its own."""
        if self.target == ONNX:  # It has no state.
            return self
        with quiet():
            duplicate: Callable[[Any], Any] = copy_program if self.target == EXPORT else copy_model
            return Captured(self.target, duplicate(self.program), self.example)


def unavailable(target: str) -> str | None:
    """Why `target` cannot be used here, or None if it can."""
    try:
        attrgetter(_ENTRY_POINTS[target])(torch)
    except AttributeError:
        return f"torch {torch.__version__} has no torch.{_ENTRY_POINTS[target]}"
    packages = ("onnx", "onnxscript", "onnxruntime") if target == ONNX else ()
    if missing := [package for package in packages if find_spec(package) is None]:
        return f"not installed: pip install {' '.join(missing)}"
    return None


def require_target(target: str) -> None:
    """Raise unless `target` is one target that can be used here."""
    if not isinstance(target, str) or parse_targets(target) != (target,):
        raise TracereadyError(f"capture takes one of {', '.join(ALL_TARGETS)}, got {target!r}")
    if reason := unavailable(target):
        raise TracereadyError(f"cannot capture for {target}: {reason}")


def capture(model: nn.Module, target: str, call: Call, axes: Axes | None = None) -> Captured:
    """Capture a copy of `model`, in its present mode and on its present device.

    `axes` stay dynamic under export and ONNX; the other targets fix no size by design.
    Raises CaptureError if the tracer fails.
    """
    require_target(target)
    dims = as_dims(axes or {}, call)
    subject = copy_model(model)
    locator = Locator(subject)
    try:
        with quiet(), seeded(CAPTURE_SEED), tracer_state_restored():
            program = enter(_TRACERS[target], subject, call.clone(), dims)
            captured = Captured(target, program, call)
            if captured.module is not None:  # Tracing ran the model, which may update buffers.
                load_buffers(captured.module, dict(model.named_buffers()))
    except Exception as error:
        raise CaptureError(target, summarise(error), locator.of_error(error)) from error
    return captured


def adopt(program: Any, call: Call) -> Captured | None:
    """Wrap a graph that was captured elsewhere. Returns None for anything else."""
    if isinstance(program, Captured):
        return program
    if isinstance(program, fx.GraphModule):
        return Captured(FX, program, call)
    if isinstance(program, torch.jit.ScriptModule):
        return Captured(TRACE if is_traced(program) else SCRIPT, program, call)
    if isinstance(program, ExportedProgram):
        return Captured(EXPORT, program, call)
    if isinstance(program, getattr(torch.onnx, "ONNXProgram", ())):
        return Captured(ONNX, program, call)
    return None


def load_buffers(module: nn.Module, values: dict[str, torch.Tensor]) -> None:
    """Overwrite those buffers of `module` for which `values` has another value of that shape."""
    with torch.no_grad():
        for name, buffer in module.named_buffers():
            value = values.get(name)
            if value is None or value.shape != buffer.shape or buffer.is_meta or buffer.is_sparse:
                continue
            if not torch.equal(buffer, value.to(buffer)):
                buffer.copy_(value)


def _fx(model: nn.Module, call: Call, dims: Dims) -> fx.GraphModule:
    module = symbolic_trace(model, call)
    module.graph.eliminate_dead_code()  # Whatever consumes the graph will do so too.
    module.recompile()
    return module


def _export(model: nn.Module, call: Call, dims: Dims) -> ExportedProgram:
    tensors = call.tensors
    shapes = torch.export.ShapesCollection()
    for name, axes in dims.items():
        # Export fixes any axis that has size 1 in the example.
        repeats = [2 if i in axes and n == 1 else 1 for i, n in enumerate(tensors[name].shape)]
        if 2 in repeats:
            tensors[name] = tensors[name].repeat(repeats)
        shapes[tensors[name]] = axes
    call = call.with_leaves(tensors)
    return torch.export.export(
        model, call.args, call.kwargs, dynamic_shapes=shapes if dims else None, strict=False
    )


def _onnx(model: nn.Module, call: Call, dims: Dims) -> Any:
    return torch.onnx.export(_export(model, call, dims), dynamo=True, verbose=False)


_TRACERS: dict[str, Callable[[nn.Module, Call, Dims], Any]] = {
    FX: _fx,
    TRACE: lambda model, call, dims: trace(model, call),
    SCRIPT: lambda model, call, dims: torch.jit.script(model),
    EXPORT: _export,
    ONNX: _onnx,
}

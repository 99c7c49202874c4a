"""`torch.export.export`, not strict. It keeps guards of its own, so it needs little help."""

import functools
from collections.abc import Callable
from pathlib import Path
from types import FunctionType
from typing import Any

import torch
from torch import nn
from torch.export import ExportedProgram
from torch.export.passes import move_to_device_pass

from traceready.passes import NameConstants
from traceready.preparation import Adapter
from traceready.runtime import Backend, Call, Captured, Dims, Location, overridden
from traceready.runtime.backend import FrozenValues
from traceready.runtime.copying import copy_program
from traceready.runtime.locations import is_user_file
from traceready.runtime.private import broken_guards, ones_not_special
from traceready.verification import Verdict
from traceready.verification.judging import Judge


def export(model: nn.Module, call: Call, dims: Dims) -> ExportedProgram:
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


def frozen_in(program: ExportedProgram, call: Call) -> FrozenValues:
    """The user's lines at which export assumed something of a size that `call` contradicts."""
    inputs, leaves = program.graph.find_nodes(op="placeholder"), list(call.leaves.values())
    fakes = [node.meta.get("val") for node in inputs[len(inputs) - len(leaves) :]]
    for place, assumed, needed in broken_guards(fakes, leaves):
        if is_user_file(getattr(frame := place.framework_loc, "filename", "<string>")):
            text = f"a value is frozen at {assumed}; this input needs {needed}"
            if assumed is None:
                text = "the outcome of a test is frozen; this input needs the other"
            yield text, Location(frame.filename, frame.lineno)


class ExportAdapter(Adapter):
    """Export fixes an input size that leads to a size of 1, as before a 1x1 feature map.

    The `setting` turns that off, for a model whose graph then accepts more inputs.
    """

    has_choice = True

    def forward(self, function: FunctionType, instance: nn.Module | None) -> Any:
        if not self.setting or instance is None or not torch.compiler.is_compiling():
            return None

        @functools.wraps(function)
        def freed(*args: Any, **kwargs: Any) -> Any:
            with ones_not_special():
                return function(*args, **kwargs)

        return freed

    def judged(self, attempt: Callable[[], Judge]) -> Judge:
        usual = attempt()
        if usual.verdict is not Verdict.STATIC:
            return usual
        with overridden(self, setting=True):
            freed = attempt()
        self.setting = not freed.is_worse_than(usual) and len(freed.faults) < len(usual.faults)
        return freed if self.setting else usual


class Export(Backend):
    entry_point = "export.export"
    program_type = "torch.export:ExportedProgram"
    adapter = ExportAdapter
    takes_axes = is_interruptible = True
    follows_mode = False

    def program_of(self, model: nn.Module, call: Call, dims: Dims) -> ExportedProgram:
        return export(model, call, dims)

    def module(self, program: ExportedProgram) -> nn.Module:
        return program.module()

    def copy(self, program: ExportedProgram) -> ExportedProgram:
        return copy_program(program)

    def move(self, program: ExportedProgram, device: torch.device) -> ExportedProgram:
        return move_to_device_pass(program, device)

    def save(self, program: ExportedProgram, file: Path) -> ExportedProgram:
        torch.export.save(program, file)
        return torch.export.load(file)

    def frozen_values(self, graph: Captured, model: nn.Module, call: Call) -> FrozenValues:
        return frozen_in(graph.program, call)

    def passes(self, graph: Captured, fixed_shapes: bool) -> list[Callable[[Any], Any]]:
        return [NameConstants()]

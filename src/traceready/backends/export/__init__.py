"""`torch.export.export`, not strict. It keeps guards of its own, so it needs little help."""

import functools
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path
from types import FunctionType
from typing import Any

import torch
from torch import nn
from torch.export import ExportedProgram
from torch.export.passes import move_to_device_pass

from traceready.backends.export import conditions, private
from traceready.passes import NameConstants
from traceready.preparation import Adapter
from traceready.runtime import Backend, Call, Captured, Dims, overridden
from traceready.runtime.backend import FrozenValues
from traceready.runtime.conditions import SizeCondition
from traceready.runtime.copying import copy_program
from traceready.runtime.nodes import eager_kind
from traceready.runtime.private import flatten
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
    with ExitStack() as stack:

        def on_entry(module: nn.Module, *arguments: Any) -> None:
            if env := _shape_env(arguments):
                stack.enter_context(private.guards_located(env))

        stack.enter_context(model.register_forward_pre_hook(on_entry, with_kwargs=True))
        return torch.export.export(
            model, call.args, call.kwargs, dynamic_shapes=shapes if dims else None, strict=False
        )


def _shape_env(arguments: Any) -> private.ShapeEnv | None:
    return private.shape_env_of(leaf for _, leaf in flatten(arguments)[0])


def _isinstance(value: Any, kinds: Any) -> bool:
    """A symbolic size is no int, yet code that asks must get eager's answer."""
    return isinstance(value, kinds) or isinstance(eager_kind(value), kinds)


class ExportAdapter(Adapter):
    """Guards the tests that export would get wrong at a size of 0 or 1.

    Export also fixes an input size that leads to a size of 1, as before a 1x1 feature map. The
    `setting` turns that off, for a model whose graph then accepts more inputs.
    """

    has_choice = True

    def forward(self, function: FunctionType, instance: nn.Module | None) -> Any:
        if instance is None or not torch.compiler.is_compiling():
            return None

        @functools.wraps(function)
        def helped(*args: Any, **kwargs: Any) -> Any:
            with ExitStack() as stack:
                if self.setting:
                    stack.enter_context(private.ones_not_special())
                if env := _shape_env((args, kwargs)):
                    stack.enter_context(private.unguarded_tests(env, conditions.guard_small_sizes))
                    names = {"isinstance": _isinstance}
                    stack.enter_context(self.preparation.builtins_replaced(instance, names))
                return function(*args, **kwargs)

        return helped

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

    def size_conditions(self, graph: Captured) -> list[SizeCondition]:
        return conditions.conditions_of(graph.program, graph.example)

    def guarded(self, graph: Captured, bounds: Sequence[SizeCondition], /) -> ExportedProgram:
        return conditions.with_lower_bounds(graph.program, graph.example, bounds)

    def frozen_values(self, graph: Captured, model: nn.Module, call: Call) -> FrozenValues:
        return conditions.frozen_in(graph.program, graph.example, call)

    def passes(self, graph: Captured, fixed_shapes: bool) -> list[Callable[[Any], Any]]:
        return [NameConstants()]

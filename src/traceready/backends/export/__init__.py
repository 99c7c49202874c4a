"""`torch.export.export`, not strict. It keeps guards of its own, so it needs little help."""

import functools
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path
from types import FunctionType
from typing import Any

import torch
from torch import nn
from torch.export import Dim, ExportedProgram
from torch.export.passes import move_to_device_pass

from traceready.backends.export import conditions, private
from traceready.backends.export.containers import register_containers
from traceready.backends.export.symbolic.rewriting import linked, rewrite
from traceready.backends.export.symbolic.sizes import Sizes
from traceready.backends.export.symbolic.state import with_state
from traceready.backends.export.symbolic.tracing import traced
from traceready.engine import rules_named
from traceready.log import swallowed
from traceready.passes import NameConstants
from traceready.preparation import Adapter
from traceready.preparation.recompiling import Recompiler
from traceready.runtime import Backend, Call, Captured, Dims, Locator, summarise
from traceready.runtime.axes import Label
from traceready.runtime.backend import Blockers, FrozenValues
from traceready.runtime.call import VALUE
from traceready.runtime.conditions import Reason, SizeCondition, size_text
from traceready.runtime.copying import copy_program
from traceready.runtime.functions import keywords_of
from traceready.runtime.nodes import eager_kind
from traceready.runtime.private import flatten
from traceready.targets import EXPORT


def export(model: nn.Module, call: Call, dims: Dims, **settings: Any) -> ExportedProgram:
    leaves, marked = call.leaves, {}
    shapes = torch.export.ShapesCollection()
    for name, axes in dims.items():
        axes = {i: Dim.DYNAMIC if isinstance(dim, Label) else dim for i, dim in axes.items()}
        if VALUE in axes:
            marked[name] = private.marked_int(leaves[name])
            shapes[marked[name]] = Dim.DYNAMIC if isinstance(axes[VALUE], Dim) else axes[VALUE]
            continue
        # Export fixes any axis that has size 1 in the example.
        repeats = [2 if i in axes and n == 1 else 1 for i, n in enumerate(leaves[name].shape)]
        if 2 in repeats:
            leaves[name] = leaves[name].repeat(repeats)
        shapes[leaves[name]] = axes
    call = call.with_leaves(leaves)
    keyed = call.with_leaves(marked)
    specs = shapes.dynamic_shapes(model, keyed.args, keyed.kwargs) if dims else None
    with ExitStack() as stack:

        def on_entry(module: nn.Module, *arguments: Any) -> None:
            if env := _shape_env(arguments):
                stack.enter_context(private.guards_located(env))

        stack.enter_context(model.register_forward_pre_hook(on_entry, with_kwargs=True))
        settings = {"strict": False} | settings
        return torch.export.export(model, call.args, call.kwargs, dynamic_shapes=specs, **settings)


def best_export(model: nn.Module, call: Call, dims: Dims, **settings: Any) -> ExportedProgram:
    """The same, for any object with tensors, and for arguments that `**kwargs` takes."""
    register_containers(call.arguments)
    program = export(model, call, dims, **settings)
    private.mend_keyword_guards(program, call.arguments)
    return program


def blockers(model: nn.Module, call: Call, dims: Dims) -> Blockers:
    """From a draft, in which the example answers tests on contents and any axis may be fixed."""
    found, locator = [], Locator(model)
    free = {name: dict.fromkeys(axes, Dim.AUTO) for name, axes in dims.items()}
    try:
        with private.contents_assumed(lambda text: found.append((text, locator.here()[0]))):
            draft = export(model, call, free)
    except Exception as error:
        swallowed("a draft export", error)
        found.append((summarise(error), locator.of_error(error)))
    else:
        declared = {(name, i) for name in dims for i in dims[name] if dims[name][i] != Dim.AUTO}
        found += [
            (f"it holds only while {one.written(size_text)}", one.location)
            for one in conditions.conditions_of(draft, call)
            if one.origin in (Reason.NUMBER, Reason.TEST) and not declared.isdisjoint(one.axes)
        ]
    return [(text, place) for text, place in found if place]


def _shape_env(arguments: Any) -> private.ShapeEnv | None:
    return private.shape_env_of(leaf for _, leaf in flatten(arguments)[0])


def _isinstance(value: Any, kinds: Any) -> bool:
    """A symbolic size is no int, yet code that asks must get eager's answer."""
    return isinstance(value, kinds) or isinstance(eager_kind(value), kinds)


class ExportAdapter(Adapter):
    """Keeps sizes free of needless guards, and guards the tests that turn at a size of 0 or 1."""

    def forward(self, function: FunctionType, instance: nn.Module | None) -> Any:
        if instance is None or not torch.compiler.is_compiling():
            return None

        @functools.wraps(function)
        def stand_in(*args: Any, **kwargs: Any) -> Any:
            result = helped(*args, **kwargs)
            if "dataclass-result" not in self.preparation.ignored:
                register_containers(result)
            return result

        def helped(*args: Any, **kwargs: Any) -> Any:
            run = functools.partial(function, *args, **kwargs)
            if not (found := private.tracing_of(leaf for _, leaf in flatten((args, kwargs))[0])):
                return with_state(instance, run)
            ignored = self.preparation.ignored
            env, fakes = found
            watching = functools.partial(private.unguarded_tests, env, conditions.guard_small_sizes)
            codes = {} if "shape-branch" in ignored else self._recompiler.codes(instance, function)
            codes = {function: linked(code) for function, code in codes.items()}
            for_onnx = self.target != EXPORT or torch.onnx.is_in_onnx_export()
            names = {"isinstance": _isinstance}
            with self.preparation.builtins_replaced(instance, names), private.guards_located(env):
                if ignored and rules_named("sizes") <= ignored:
                    with watching():
                        return with_state(instance, run)
                sizes = Sizes(env, fakes)
                return traced(instance, run, [args, kwargs], sizes, codes, watching, for_onnx)

        return stand_in

    @functools.cached_property
    def _recompiler(self) -> Recompiler:
        return Recompiler(self.preparation.shadows.patches, rewrite)


class Export(Backend):
    entry_point = "export.export"
    program_type = "torch.export:ExportedProgram"
    adapter = ExportAdapter
    takes_axes = opens_objects = is_interruptible = runs_on_fakes = True
    follows_mode = False

    def program_of(self, model: nn.Module, call: Call, dims: Dims) -> ExportedProgram:
        return export(model, call, dims)

    def best_program_of(self, model: nn.Module, call: Call, dims: Dims, **settings: Any) -> Any:
        return best_export(model, call, dims, **settings)

    @property
    def settings(self) -> set[str]:
        return keywords_of(torch.export.export) - {"dynamic_shapes"}

    def blockers(self, model: nn.Module, call: Call, dims: Dims) -> Blockers:
        return blockers(model, call, dims)

    def module(self, program: ExportedProgram) -> nn.Module:
        return program.module()

    def copy(self, program: ExportedProgram) -> ExportedProgram:
        return copy_program(program)

    def move(self, program: ExportedProgram, device: torch.device) -> ExportedProgram:
        return move_to_device_pass(program, device)

    def save(self, program: ExportedProgram, file: Path, **settings: Any) -> ExportedProgram:
        torch.export.save(program, file)
        return torch.export.load(file)

    def load(self, file: Path, call: Call, result: Any) -> ExportedProgram:
        register_containers([call.arguments, result])
        return torch.export.load(file)

    def size_conditions(self, graph: Captured) -> list[SizeCondition]:
        return conditions.conditions_of(graph.program, graph.example)

    def guarded(self, graph: Captured, bounds: Sequence[SizeCondition], /) -> ExportedProgram:
        return conditions.with_lower_bounds(graph.program, graph.example, bounds)

    def frozen_values(self, graph: Captured, model: nn.Module, call: Call) -> FrozenValues:
        return conditions.frozen_in(graph.program, graph.example, call)

    def passes(self, graph: Captured, fixed_shapes: bool) -> list[Callable[[Any], Any]]:
        return [NameConstants()]

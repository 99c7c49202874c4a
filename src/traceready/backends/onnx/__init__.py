"""`torch.onnx.export` of an exported program, run with ONNX Runtime."""

import ast
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import sympy
import torch
from torch import nn

from traceready.backends.export import ExportAdapter, best_export, blockers, export
from traceready.backends.export.conditions import (
    conditions_of,
    frozen_in,
    tensor_inputs,
)
from traceready.backends.export.symbolic.lowering import sizes_kept_free
from traceready.backends.onnx.attention import zero_masked_queries
from traceready.backends.onnx.names import name_sizes, name_values
from traceready.backends.onnx.results import numbers_as_tensors
from traceready.backends.onnx.session import Session, align, inputs_of, paths_of
from traceready.backends.onnx.settings import FOR_SAVING, NAMES, accepted, checked, for_torch
from traceready.errors import TracereadyError
from traceready.log import swallowed
from traceready.passes.hoisting import hoist_into_inputs
from traceready.runtime import Backend, Call, Captured, Dims, copy_model
from traceready.runtime.backend import Blockers, FrozenValues
from traceready.runtime.call import Axis
from traceready.runtime.conditions import Reason, SizeCondition
from traceready.runtime.copying import copy_program
from traceready.runtime.locations import in_text
from traceready.runtime.steps import Step, steps_in

_GUARDS, _CHECKS, _LOST_CHECKS = "traceready.guards", "traceready.checks", "traceready.lost_checks"
"""Keys of `model.meta`, which is not saved."""


class Onnx(Backend):
    entry_point = "onnx.ONNXProgram"
    program_type = "torch.onnx:ONNXProgram"
    packages = ("onnx", "onnxscript", "onnxruntime")
    adapter = ExportAdapter
    takes_axes = opens_objects = has_own_random = runs_on_fakes = folds_weights = True
    follows_mode = is_movable = is_quick = keeps_state = False

    def program_of(self, model: nn.Module, call: Call, dims: Dims) -> Any:
        return torch.onnx.export(export(model, call, dims), dynamo=True, verbose=False)

    def best_program_of(self, model: nn.Module, call: Call, dims: Dims, **settings: Any) -> Any:
        """Add no guard for what ONNX does not have, compute sizes exactly, and give names."""
        spare, own = (copy_model(model, share_weights=True), call.clone()), for_torch(settings)
        try:
            program = _converted(exported := best_export(model, call, dims), True, own)
        except _FailedWithChecks as error:
            swallowed("converting a graph with its asserts", error)
            program = _converted(exported := best_export(*spare, dims), False, own)
        opset = program.model.opset_imports[""]
        if settings.get("opset_version") not in (None, opset):
            raise TracereadyError(f"torch cannot convert this graph from opset {opset}")
        chosen = [settings.get(option) or () for option in NAMES]
        name_values(program.model, exported, _inputs(program, call), chosen, call.successors)
        return program

    @property
    def settings(self) -> set[str]:
        return accepted()

    def checked(self, call: Call, settings: Mapping[str, Any]) -> dict[str, Any]:
        return checked(call, settings)

    def blockers(self, model: nn.Module, call: Call, dims: Dims) -> Blockers:
        return blockers(model, call, dims)

    def size_conditions(self, graph: Captured) -> list[SizeCondition]:
        kept: list[SizeCondition] | None = graph.program.model.meta.get(_GUARDS)
        if kept is not None or graph.program.exported_program is None:
            return kept or []
        found = conditions_of(graph.program.exported_program, graph.example)
        fixed = _fixed_axes(_inputs(graph.program, graph.example))
        # The runtime checks a size that is a number in the type of an input, and nothing else.
        return [replace(one, is_guarded=fixed.issuperset(one.axes)) for one in found]

    def guarded(self, graph: Captured, conditions: Sequence[SizeCondition], /) -> Any:
        from traceready.backends.onnx.guards import add_guards

        model, fixed = graph.program.model, [c for c in self.size_conditions(graph) if c.is_guarded]
        add_guards(model.graph, _inputs(graph.program, graph.example), conditions)
        model.meta[_GUARDS] = [*fixed, *(replace(one, is_guarded=True) for one in conditions)]
        return graph.program

    def drop_checks(self, program: Any) -> None:
        from traceready.backends.onnx.checks import drop_checks

        drop_checks(program.model)
        program.model.meta[_LOST_CHECKS] = program.model.meta[_CHECKS]

    def name_axes(
        self, graph: Captured, names: Callable[[], Mapping[Axis, str]]
    ) -> list[SizeCondition]:
        inputs = _inputs(graph.program, graph.example)
        fixed = _fixed_axes(inputs)
        free = {axis: name for axis, name in names().items() if axis not in fixed}
        firsts: dict[str, Axis] = {}
        ties = []
        for axis, name in free.items():  # A runtime may rely on axes of one name being equal.
            pair = firsts.setdefault(name, axis), axis
            if len({inputs[path].shape[index] for path, index in pair}) > 1:
                symbols = dict(zip(sympy.symbols("first second", integer=True), pair, strict=True))
                ties.append(
                    SizeCondition(sympy.Eq(*symbols), symbols, Reason.OPERATOR, None, False)
                )
        name_sizes(graph.program.model.graph, {(inputs[p], i): n for (p, i), n in free.items()})
        return ties

    def caveats(self, graph: Captured, model: nn.Module, refusal: str | None) -> Iterator[str]:
        for place in dict.fromkeys(graph.program.model.meta.get(_LOST_CHECKS, ())):
            where = f" at {place}: {place.code}" if place else ""
            yield f"ONNX has no assert, so the graph lacks the check on tensor contents{where}"
        inputs = graph.program.model.graph.inputs
        if len(inputs) == len(graph.example.tensors) + len(graph.example.numbers):
            leaves = [
                (n, v) for n, v in graph.example.leaves.items() if n not in graph.example.numbers
            ]
            if fixed := [f"{name}={v!r}" for name, v in leaves if isinstance(v, int | float | str)]:
                yield f"the graph has no input for these, and keeps them: {', '.join(fixed)}"

    def module(self, program: Any) -> None:
        return None

    def runner(self, graph: Captured) -> Session:
        return Session(graph.program.model, graph.example.device, graph.input_names)

    def unread(self, graph: Captured) -> set[str]:
        paths = paths_of(inputs_of(graph.program.model), graph.example, graph.input_names)
        return graph.example.tensors.keys() - paths

    def copy(self, program: Any) -> Any:
        return program  # It has no state.

    def standalone(self, program: Any) -> Any:
        from onnx_ir import Tensor, tensor_adapters

        old = program.exported_program.state_dict
        program.exported_program = copy_program(program.exported_program)
        new = {old[name]: twin for name, twin in program.exported_program.state_dict.items()}
        for value in program.model.graph.initializers.values():
            held = value.const_value
            if torch.is_tensor(raw := getattr(held, "raw", None)) and raw in new:
                value.const_value = tensor_adapters.TorchTensor(new[raw], held.name)
            else:
                value.const_value = Tensor(held.numpy().copy(), held.dtype, name=held.name)
        return program

    def save(self, program: Any, file: Path, **settings: Any) -> None:
        chosen = {name: settings[name] for name in FOR_SAVING if name in settings}
        program.save(file, **chosen)  # It always runs from a file.

    def load(self, file: Path, call: Call, result: Any) -> Any:
        import onnx_ir

        return torch.onnx.ONNXProgram(onnx_ir.load(file), None)

    def weights(self, program: Any) -> Iterator[tuple[str, torch.Tensor]]:
        for name, value in program.model.graph.initializers.items():
            if value.const_value.dtype.name in ("FLOAT", "FLOAT16", "DOUBLE"):
                yield name, torch.tensor(value.const_value.numpy())

    def named(self, graph: Captured, result: Any) -> Any:
        names = (value.name for value in graph.program.model.graph.outputs)
        return dict(zip(names, result, strict=False))

    def align(self, graph: Captured, got: dict[str, Any], want: dict[str, Any]) -> None:
        align(graph.program.model.graph.outputs, got, want)

    def remarks(self, graph: Captured) -> Iterator[str]:
        if isinstance(graph.runner, Session) and (reason := graph.runner.why_on_cpu):
            yield f"ONNX Runtime ran on the CPU: {reason}"

    def steps(self, graph: Captured, call: Call) -> list[Step]:
        model = graph.program.model.clone()
        nodes = [node for node in model.graph if node.op_type != "Constant" and _is_tensor(node)]
        model.graph.outputs.clear()
        model.graph.outputs.extend(node.outputs[0] for node in nodes)
        steps: list[Step] = []
        session = Session(model, graph.example.device, graph.input_names)
        for node, value in zip(nodes, session(call), strict=True):
            scopes = ast.literal_eval(node.metadata_props.get("pkg.torch.onnx.name_scopes", "[]"))
            module = scopes[-2] if len(scopes) > 1 else None
            location = in_text(node.metadata_props.get("pkg.torch.onnx.stack_trace", ""))
            steps += steps_in(
                node.name, location and replace(location, module=module), module, value
            )
        return steps

    def frozen_values(self, graph: Captured, model: nn.Module, call: Call) -> FrozenValues:
        exported = graph.program.exported_program
        return frozen_in(exported, graph.example, call) if exported else ()


def _converted(
    exported: torch.export.ExportedProgram, keeps_checks: bool, settings: dict[str, Any]
) -> Any:
    from traceready.backends.onnx import checks, recurrent, sorting
    from traceready.backends.onnx.corrections import correct
    from traceready.backends.onnx.private import exported_in_parts

    hoist_into_inputs(exported)
    zero_masked_queries(exported)
    numbers_as_tensors(exported)
    places = [place for _, place in checks.checks_of(exported)]
    lost = list(checks.thread_checks(exported)) if keeps_checks else places
    try:
        with sizes_kept_free(exported):
            table = checks.TRANSLATIONS | recurrent.TRANSLATIONS | sorting.TRANSLATIONS
            table |= settings.get("custom_translation_table") or {}
            settings = settings | {"custom_translation_table": table}
            program, finish = exported_in_parts(exported, **settings)
    except Exception as error:
        if len(lost) < len(places):
            raise _FailedWithChecks from error
        raise
    correct(program.model, program.exported_program.graph_module)
    finish()
    checks.write_checks(program.model)
    program.model.meta[_CHECKS], program.model.meta[_LOST_CHECKS] = places, lost
    return program


class _FailedWithChecks(Exception):
    """The conversion has failed, perhaps only for what an assert computes."""


def _inputs(program: Any, call: Call) -> dict[str, Any]:
    """The ONNX input for each tensor and free int of the call."""
    exported = program.exported_program
    names = [name for name in exported.graph_signature.user_inputs if isinstance(name, str)]
    nodes = {node.name for node in exported.graph.find_nodes(op="placeholder")}
    values = dict(zip((n for n in names if n in nodes), program.model.graph.inputs, strict=False))
    return {name: values[node.name] for name, node in tensor_inputs(exported, call).items()}


def _fixed_axes(inputs: Mapping[str, Any]) -> set[Axis]:
    sizes = (((path, i), n) for path, value in inputs.items() for i, n in enumerate(value.shape))
    return {axis for axis, size in sizes if isinstance(size, int)}


def _is_tensor(node: Any) -> bool:
    return type(node.outputs[0].type).__name__ == "TensorType"

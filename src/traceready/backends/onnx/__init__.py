"""`torch.onnx.export` of an exported program, run with ONNX Runtime."""

import ast
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import nn

from traceready.backends.export import ExportAdapter, export
from traceready.backends.export.conditions import (
    conditions_of,
    frozen_in,
    tensor_inputs,
)
from traceready.backends.export.symbolic.lowering import sizes_kept_free
from traceready.backends.onnx.session import Session, align, runs_on_cuda
from traceready.log import swallowed
from traceready.passes.hoisting import hoist_into_inputs
from traceready.runtime import Backend, Call, Captured, Dims, copy_model
from traceready.runtime.backend import FrozenValues
from traceready.runtime.conditions import SizeCondition
from traceready.runtime.locations import in_text
from traceready.runtime.steps import Step, steps_in

_GUARDS, _CHECKS, _LOST_CHECKS = "traceready.guards", "traceready.checks", "traceready.lost_checks"
"""Keys of `model.meta`, which is not saved."""


class Onnx(Backend):
    entry_point = "onnx.ONNXProgram"
    program_type = "torch.onnx:ONNXProgram"
    packages = ("onnx", "onnxscript", "onnxruntime")
    adapter = ExportAdapter
    takes_axes = has_own_random = True
    follows_mode = is_movable = is_quick = keeps_state = False

    def program_of(self, model: nn.Module, call: Call, dims: Dims) -> Any:
        return torch.onnx.export(export(model, call, dims), dynamo=True, verbose=False)

    def best_program_of(self, model: nn.Module, call: Call, dims: Dims) -> Any:
        """Add no guard for what ONNX does not have, and compute sizes exactly."""
        spare = copy_model(model, share_weights=True), call.clone()
        try:
            return _converted(export(model, call, dims), keeps_checks=True)
        except _FailedWithChecks as error:
            swallowed("converting a graph with its asserts", error)
        return _converted(export(*spare, dims), keeps_checks=False)

    def size_conditions(self, graph: Captured) -> list[SizeCondition]:
        kept: list[SizeCondition] | None = graph.program.model.meta.get(_GUARDS)
        if kept is not None or graph.program.exported_program is None:
            return kept or []
        found = conditions_of(graph.program.exported_program, graph.example)
        shapes = {name: value.shape for name, value in _inputs(graph).items()}
        # The runtime checks a size that is a number in the type of an input, and nothing else.
        return [
            replace(one, is_guarded=all(isinstance(shapes[n][i], int) for n, i in one.axes))
            for one in found
        ]

    def guarded(self, graph: Captured, conditions: Sequence[SizeCondition], /) -> Any:
        from traceready.backends.onnx.guards import add_guards

        model, fixed = graph.program.model, [c for c in self.size_conditions(graph) if c.is_guarded]
        add_guards(model.graph, _inputs(graph), conditions)
        model.meta[_GUARDS] = [*fixed, *(replace(one, is_guarded=True) for one in conditions)]
        return graph.program

    def drop_checks(self, program: Any) -> None:
        from traceready.backends.onnx.checks import drop_checks

        drop_checks(program.model)
        program.model.meta[_LOST_CHECKS] = program.model.meta[_CHECKS]

    def name_last_outputs(self, program: Any, names: Sequence[str]) -> None:
        for value, name in zip(program.model.graph.outputs[-len(names) :], names, strict=True):
            value.name = name

    def caveats(self, graph: Captured, model: nn.Module, refusal: str | None) -> Iterator[str]:
        for place in dict.fromkeys(graph.program.model.meta.get(_LOST_CHECKS, ())):
            where = f" at {place}: {place.code}" if place else ""
            yield f"ONNX has no assert, so the graph lacks the check on tensor contents{where}"
        inputs = graph.program.model.graph.inputs
        if len(inputs) == len(graph.example.tensors):
            leaves = graph.example.leaves.items()
            if fixed := [f"{name}={v!r}" for name, v in leaves if isinstance(v, int | float | str)]:
                yield f"the graph has no input for these, and keeps them: {', '.join(fixed)}"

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
        return frozen_in(graph.program.exported_program, graph.example, call)


def _converted(exported: torch.export.ExportedProgram, keeps_checks: bool) -> Any:
    from traceready.backends.onnx import checks, recurrent, sorting
    from traceready.backends.onnx.corrections import correct
    from traceready.backends.onnx.private import exported_in_parts

    hoist_into_inputs(exported)
    places = [place for _, place in checks.checks_of(exported)]
    lost = list(checks.thread_checks(exported)) if keeps_checks else places
    try:
        with sizes_kept_free(exported):
            table = checks.TRANSLATIONS | recurrent.TRANSLATIONS | sorting.TRANSLATIONS
            program, finish = exported_in_parts(exported, custom_translation_table=table)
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


def _inputs(graph: Captured) -> dict[str, Any]:
    """The ONNX input for each tensor of the call."""
    exported = graph.program.exported_program
    names = [name for name in exported.graph_signature.user_inputs if isinstance(name, str)]
    nodes = {node.name for node in exported.graph.find_nodes(op="placeholder")}
    values = dict(
        zip((n for n in names if n in nodes), graph.program.model.graph.inputs, strict=False)
    )
    return {
        name: values[node.name] for name, node in tensor_inputs(exported, graph.example).items()
    }


def _is_tensor(node: Any) -> bool:
    return type(node.outputs[0].type).__name__ == "TensorType"

"""Record the tensors that a model or a graph computes on its way, each with its source line."""

import ast
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import fx, nn
from torch.overrides import TorchFunctionMode

from traceready.graph import Call, Captured, Location
from traceready.graph.bounds import may_overrun, script_in_bounds
from traceready.graph.locations import Locator, in_text, module_of_node, of_node
from traceready.graph.onnx_runtime import OnnxSession
from traceready.graph.private import flatten, run_script_graph, script_as_written, script_parameters
from traceready.graph.symbolic import graph_inputs
from traceready.graph.torchscript import module_of_script_node, of_script_node

_SAMPLE = 512


@dataclass(frozen=True, eq=False)
class Step:
    """One intermediate tensor, reduced to a sample so that a whole run fits in memory."""

    name: str
    location: Location | None
    module: str | None
    shape: tuple[int, ...]
    sample: torch.Tensor
    writes: int | None = None
    """The address of the storage that the step changed in place."""

    def matches(self, other: "Step", tolerance: float) -> bool:
        if self.shape != other.shape:
            return False
        error = (self.sample - other.sample).abs().max()
        return bool(error <= tolerance * other.sample.abs().max())


def _steps(name: str, location: Location | None, module: str | None, value: Any) -> Iterator[Step]:
    for _, leaf in flatten(value)[0]:
        if not isinstance(leaf, torch.Tensor) or leaf.layout != torch.strided or leaf.is_complex():
            continue
        # Graphs do their size arithmetic in small integer tensors, which eager code lacks.
        if leaf.numel() and (leaf.is_floating_point() or leaf.dim() > 1):
            flat = leaf.detach().flatten()
            count = min(flat.numel(), _SAMPLE)
            picks = torch.arange(count) * (flat.numel() - 1) // max(count - 1, 1)
            sample = flat[picks].to("cpu", torch.float64).nan_to_num(0, 0, 0)
            yield Step(name, location, module, tuple(leaf.shape), sample)


class _Recorder(TorchFunctionMode):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.locator = Locator(model)
        self.steps: list[Step] = []

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        name = getattr(func, "__name__", str(func))
        in_place = name == "__setitem__" or (name.endswith("_") and args and result is args[0])
        value = args[0] if in_place else result
        if isinstance(value, torch.Tensor | tuple | list) and name != "__get__":
            location, module = self.locator.here()
            steps = list(_steps(name, location, module, value))
            if in_place and isinstance(value, torch.Tensor):  # Counters are integer scalars.
                step = steps[0] if steps else Step(name, location, module, (-1,), torch.zeros(1))
                steps = [replace(step, writes=address(value))]
            self.steps += steps
        return result


def address(tensor: torch.Tensor) -> int:
    return tensor.untyped_storage().data_ptr()


def eager_steps(model: nn.Module, call: Call) -> list[Step]:
    with _Recorder(model) as recorder:
        call.apply(model)
    steps: list[Step] = recorder.steps
    return steps


def given_steps(model: nn.Module, call: Call) -> list[Step]:
    """What a run starts from: inputs, weights and buffers."""
    tensors = [*call.tensors.values(), *model.parameters(), *model.buffers()]
    return list(_steps("given", None, None, tensors))


def graph_steps(graph: Captured, call: Call) -> list[Step]:
    call = graph.arguments(call)
    if isinstance(graph.module, fx.GraphModule):
        return _fx_steps(graph.module, call)
    if isinstance(graph.module, torch.jit.ScriptModule):
        return _script_steps(graph.module, call)
    return _onnx_steps(graph, call)


def _fx_steps(module: fx.GraphModule, call: Call) -> list[Step]:
    steps: list[Step] = []

    class Recorder(fx.Interpreter):
        def run_node(self, node: fx.Node) -> Any:
            value = super().run_node(node)
            if node.op not in ("placeholder", "output"):
                steps.extend(_steps(node.name, of_node(node), module_of_node(node), value))
            return value

    Recorder(module).run(*graph_inputs(module, call), enable_io_processing=False)
    return steps


def _script_steps(module: torch.jit.ScriptModule, call: Call) -> list[Step]:
    graph = module.inlined_graph.copy()
    graph.eraseOutput(0)
    origins = []
    for node in graph.nodes():
        for value in node.outputs():
            if value.type().kind() == "TensorType" and node.kind() != "prim::GetAttr":
                graph.registerOutput(value)
                origins.append((node.kind(), of_script_node(node), module_of_script_node(node)))
    keywords = [call.kwargs[name] for name in script_parameters(module) if name in call.kwargs]
    with script_as_written(), script_in_bounds(may_overrun(graph)):
        values = run_script_graph(graph, module, *call.args, *keywords)
    values = [values] if isinstance(values, torch.Tensor) else values
    pairs = zip(origins, values, strict=True)
    return [step for origin, value in pairs for step in _steps(*origin, value)]


def _onnx_steps(graph: Captured, call: Call) -> list[Step]:
    model = graph.program.model.clone()
    nodes = [node for node in model.graph if node.op_type != "Constant" and _is_tensor(node)]
    model.graph.outputs.clear()
    model.graph.outputs.extend(node.outputs[0] for node in nodes)
    steps: list[Step] = []
    for node, value in zip(nodes, OnnxSession(model, graph.device)(call), strict=True):
        scopes = ast.literal_eval(node.metadata_props.get("pkg.torch.onnx.name_scopes", "[]"))
        module = scopes[-2] if len(scopes) > 1 else None
        location = in_text(node.metadata_props.get("pkg.torch.onnx.stack_trace", ""))
        steps += _steps(node.name, location and replace(location, module=module), module, value)
    return steps


def _is_tensor(node: Any) -> bool:
    return type(node.outputs[0].type).__name__ == "TensorType"

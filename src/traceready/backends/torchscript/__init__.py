"""`torch.jit.trace` and `torch.jit.script`, which torch 2.16 has removed.

No other target needs this folder. A prepared model's trace gets `guards`, and its script may fall
back on its FX graph: see `adapters`.
"""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
from torch import nn

from traceready.backends.torchscript.adapters import ScriptAdapter, TraceAdapter
from traceready.backends.torchscript.frozen import frozen_values
from traceready.backends.torchscript.graphs import may_overrun, running, script_nodes, script_steps
from traceready.backends.torchscript.int_casts import RemoveIntCasts
from traceready.backends.torchscript.int_casts import int_casts as casts_in
from traceready.backends.torchscript.private import is_traced, script_types_kept_apart
from traceready.backends.torchscript.tracing import script_arguments, trace
from traceready.preparation import adapter_of
from traceready.runtime import Backend, Call, Captured, Dims
from traceready.runtime.backend import FrozenValues
from traceready.runtime.steps import Step


class _TorchScript(Backend):
    program_type = "torch.jit:ScriptModule"

    def runner(self, graph: Captured) -> Callable[[Call], Any]:
        checks_bounds = may_overrun(graph.program.inlined_graph)

        def run(call: Call) -> Any:
            with running(checks_bounds):
                return script_arguments(graph.program, call).apply(graph.program)

        return run

    def guard_messages(self, graph: Captured) -> Iterator[str]:
        for node in script_nodes(graph.program.inlined_graph):
            if node.kind() == "prim::Constant" and node.output().type().kind() == "StringType":
                yield node.output().toIValue()

    def move(self, program: Any, device: torch.device) -> Any:
        if device.type != "meta":
            return super().move(program, device)
        for owner in program.modules():  # Its `to` cannot change the kind of a tensor.
            state = [*owner.named_parameters(recurse=False), *owner.named_buffers(recurse=False)]
            for name, tensor in state:
                setattr(owner, name, tensor.to(device))
        return program

    def save(self, program: Any, file: Path, **settings: Any) -> Any:
        torch.jit.save(program, file)
        return torch.jit.load(file)

    def load(self, file: Path, call: Call, result: Any) -> Any:
        return torch.jit.load(file, map_location=call.device)

    def steps(self, graph: Captured, call: Call) -> list[Step]:
        return script_steps(graph.program, script_arguments(graph.program, call))

    def passes(self, graph: Captured, fixed_shapes: bool) -> list[Callable[[Any], Any]]:
        return [RemoveIntCasts()]

    def caveats(self, graph: Captured, model: nn.Module, refusal: str | None) -> Iterator[str]:
        if left := casts_in(graph.program):
            lines = ", ".join(dict.fromkeys(str(place or "no known line") for place in left))
            yield f"aten::Int remains where a float or a tensor's contents become an int: {lines}"


class Trace(_TorchScript):
    entry_point = "jit.trace"
    adapter = TraceAdapter
    freezes_tests = True

    def program_of(self, model: nn.Module, call: Call, dims: Dims) -> Any:
        return trace(model, call)

    def recognises(self, program: Any) -> bool:
        return super().recognises(program) and is_traced(program)

    def align(self, graph: Captured, got: dict[str, Any], want: dict[str, Any]) -> None:
        """A trace cannot return None, so one at the end may be missing."""
        while want and (last := next(reversed(want))) not in got and want[last] is None:
            del want[last]

    def frozen_values(self, graph: Captured, model: nn.Module, call: Call) -> FrozenValues:
        return frozen_values(model, graph.example, call)


class Script(_TorchScript):
    entry_point = "jit.script"
    adapter = ScriptAdapter
    via = "fx"

    def program_of(self, model: nn.Module, call: Call, dims: Dims) -> Any:
        with script_types_kept_apart():
            return torch.jit.script(model)

    def caveats(self, graph: Captured, model: nn.Module, refusal: str | None) -> Iterator[str]:
        if reason := refusal or getattr(adapter_of(model, self.name), "fallback", None):
            yield f"scripted the FX graph, as the model's own code does not script: {reason}"
        yield from super().caveats(graph, model, refusal)

"""`torch.fx.symbolic_trace`.

`tracing` captures a model for a given call. For a prepared model, `adapter` first chooses a style
of tracing, and `forward` then traces in that style, on the `proxies` of a `recording`.
"""

import sys
from collections.abc import Callable
from typing import Any

import torch
from torch import fx, nn

from traceready.backends.fx.adapter import FxAdapter
from traceready.backends.fx.tracing import symbolic_trace, without_dead_code
from traceready.passes import FoldSizes, NameConstants
from traceready.runtime import Backend, Call, Captured, Dims

_ALWAYS_THERE = {"torch", *sys.stdlib_module_names}


class Fx(Backend):
    entry_point = "fx.symbolic_trace"
    program_type = "torch.fx:GraphModule"
    adapter = FxAdapter

    def program_of(self, model: nn.Module, call: Call, dims: Dims) -> fx.GraphModule:
        return without_dead_code(symbolic_trace(model, call))

    def guard_messages(self, graph: Captured) -> list[str]:
        parts = (part for part in graph.program.modules() if isinstance(part, fx.GraphModule))
        nodes = (node for part in parts for node in part.graph.nodes)
        return [str(node.args[-1]) for node in nodes if node.target is torch._assert]

    def imports(self, program: Any) -> list[str]:
        calls = (node.target for node in program.graph.nodes if node.op == "call_function")
        homes = {function.__module__ or "torch" for function in calls}
        return sorted(home for home in homes if home.partition(".")[0] not in _ALWAYS_THERE)

    def passes(self, graph: Captured, fixed_shapes: bool) -> list[Callable[[Any], Any]]:
        folding = [FoldSizes(graph.example.args, graph.example.kwargs)] if fixed_shapes else []
        return [NameConstants(), *folding]

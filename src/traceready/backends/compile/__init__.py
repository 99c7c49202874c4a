"""`torch.compile(fullgraph=True)`, with Dynamo's graphs run as they are, not by Inductor.

Dynamo compiles again where another tracer would raise or go wrong, but only up to a limit. So a
model passes if it gets through many calls, and many sizes, within that limit.
"""

from collections.abc import Iterator
from typing import Any

import torch
from torch import nn

from traceready.backends.compile import private
from traceready.backends.compile.adapter import CompileAdapter
from traceready.runtime import Backend, Call, Captured, Dims, copy_model
from traceready.runtime.backend import FrozenValues
from traceready.runtime.call import Axis, Resize
from traceready.verification import Probe

_STEPS = (1, 2, 4, 8, 16, 32)


class Compile(Backend):
    entry_point = "compile"
    program_type = private.COMPILED_MODULE
    adapter = CompileAdapter
    is_movable = is_portable = is_quick = False
    most_shapes = 4

    def program_of(self, model: nn.Module, call: Call, dims: Dims) -> Any:
        return torch.compile(model, fullgraph=True, backend="eager")  # The first call compiles.

    def module(self, program: Any) -> nn.Module:
        return private.original_of(program)

    def runner(self, graph: Captured) -> private.Runner:
        return private.Runner(graph.program)

    def copy(self, program: Any) -> Any:
        return private.compiled_like(program, copy_model(private.original_of(program)))

    def further_inputs(self, example: Call, others: list[Call], resize: Resize) -> list[Call]:
        """Enough calls to pass the limit if each call, or each size of an axis, needs a graph."""
        count = private.graph_limit()
        changed = dict.fromkeys(Probe.of("", call, example).resized for call in others)
        tied = [axes for axes in changed if axes and not any(o and {*o} < {*axes} for o in changed)]
        sized = [call for axes in tied for call in _in_a_row(example, axes, resize, count)]
        return [example] * count + sized

    def remarks(self, graph: Captured) -> Iterator[str]:
        if isinstance(graph.runner, private.Runner) and (count := graph.runner.graphs):
            yield f"it used {count} of the {private.graph_limit()} graphs that torch allows"

    def frozen_values(self, graph: Captured, model: nn.Module, call: Call) -> FrozenValues:
        for size, place in private.constant_sizes(model, graph.example, call):
            yield f"a size becomes the constant {size}, so each size needs a graph", place


def _in_a_row(example: Call, axes: tuple[Axis, ...], resize: Resize, count: int) -> list[Call]:
    """Calls with `count` larger sizes of these axes, as close together as the model accepts."""
    sizes = {(name, axis): example.sizes[name, axis] for name, axis in axes}
    least = max(min(sizes.values()), 1)

    def grown(by: int) -> Call | None:
        return resize({axis: size + by * size // least for axis, size in sizes.items()})

    step = next((step for step in _STEPS if grown(step)), least)
    return list(filter(None, (grown(step * n) for n in range(1, count + 1))))

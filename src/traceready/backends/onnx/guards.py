"""Guards in an ONNX graph, which has no assert.

A `Gather` past the end of its table raises, and ONNX Runtime's error quotes the node's name. So
each guard looks up "is the condition broken?" in a table of one zero. The zeros are added to the
shape of a `Reshape` of each input, so that they run first and are no dead code.
"""

import operator
from collections.abc import Mapping, Sequence
from pathlib import Path

import onnx_ir as ir
import torch
from torch import fx

from traceready.backends.onnx.arithmetic import INT, Arithmetic
from traceready.runtime.call import VALUE
from traceready.runtime.conditions import SizeCondition, size_text
from traceready.runtime.nodes import guard_message
from traceready.runtime.private import apply_expression

_LONGEST = 200


def add_guards(
    graph: ir.Graph, inputs: Mapping[str, ir.Value], conditions: Sequence[SizeCondition]
) -> None:
    """Make `graph` raise unless the conditions hold. `inputs` has its value for each tensor."""
    uses = {value: list(value.uses()) for value in inputs.values()}
    arithmetic, names = Arithmetic("guard"), set[str]()
    total = arithmetic.constant([0])
    for condition in conditions:
        name = _message(condition)
        names.add(name := f"{name} ({len(names)})" if name in names else name)
        zero = zero_unless(_holds(condition, inputs, arithmetic), name, arithmetic)
        total = arithmetic.call(operator.add, total, zero)
    for value in dict.fromkeys(inputs.values()):
        if value.shape and value.dtype:  # A scalar has no size to add to.
            checked = passed_through(value, total, arithmetic)
            for node, index in uses[value]:
                node.replace_input_with(index, checked)
    graph.insert_before(graph[0], arithmetic.nodes)


def zero_unless(holds: ir.Value, message: str, arithmetic: Arithmetic) -> ir.Value:
    """A zero, from a node that raises `message` if `holds` is false."""
    broken = arithmetic.cast(arithmetic.call(torch.sym_not, holds), INT)
    zero = arithmetic.op("Gather", INT, arithmetic.constant([0]), broken)
    node = zero.producer()
    assert node is not None
    node.name = message
    return zero


def passed_through(value: ir.Value, zero: ir.Value, arithmetic: Arithmetic) -> ir.Value:
    """The same value, which now cannot be had without `zero`."""
    assert value.dtype is not None
    shape = arithmetic.call(operator.add, arithmetic.op("Shape", INT, value), zero)
    checked = arithmetic.op("Reshape", value.dtype, value, shape, allowzero=1)
    checked.shape = value.shape
    return checked


def _holds(
    condition: SizeCondition, inputs: Mapping[str, ir.Value], arithmetic: Arithmetic
) -> ir.Value:
    steps = fx.Graph()
    tracer = fx.proxy.GraphAppendingTracer(steps)
    proxies = {s: fx.Proxy(steps.placeholder(str(s)), tracer) for s in condition.variables}
    sizes = {
        proxies[symbol].node: inputs[name] if axis == VALUE else arithmetic.size(inputs[name], axis)
        for symbol, (name, axis) in condition.variables.items()
    }
    return arithmetic.of_node(apply_expression(condition.test, proxies).node, sizes.get)


def _message(condition: SizeCondition) -> str:
    """It names the file without its folder, as the graph is meant to be passed on."""
    place = condition.location
    prefix = f"{Path(place.path).name}:{place.line}: " if place else ""
    return prefix + guard_message(condition.written(size_text)[:_LONGEST])

"""Replace the steps that torch's exporter writes in a way that is off by one at some sizes."""

import math
import operator
from functools import partial
from typing import Any, cast

import onnx_ir as ir
import sympy
import torch
from torch import fx

from traceready.backends.export.private import expressions
from traceready.backends.onnx.arithmetic import INT, Arithmetic
from traceready.backends.onnx.private import function_name
from traceready.runtime.subgraphs import subgraphs

_FLOAT = ir.DataType.FLOAT
_SMALL_IMAGE = 128  # The height plus the width, up to which torch has another CPU kernel.
_NEAREST = [getattr(torch.ops.aten, f"upsample_nearest{rank}d").vec for rank in (1, 2, 3)]


def correct(model: ir.Model, source: fx.GraphModule) -> None:
    """`model` must still be in parts, so that its values have the names of the nodes."""
    _correct(model.graph, source.graph, "corrected")
    functions = {function.name: function for function in model.functions.values()}
    for part in subgraphs(source):
        name = function_name(part.path)
        _correct(functions[name].graph, part.module.graph, f"corrected_{name}")


def _correct(graph: ir.Graph, source: fx.Graph, prefix: str) -> None:
    values: dict[Any, ir.Value] = {out.name: out for node in graph for out in node.outputs}
    values |= {value.name: value for value in (*graph.inputs, *graph.initializers.values())}
    arithmetic = Arithmetic(prefix)
    for node in (node for node in source.nodes if node.name in values):
        arithmetic.nodes = []
        if _is_inexact_size(node):
            new = _as_in_python(node, values, arithmetic)
        elif node.target in _NEAREST and not _doubles_or_halves(node):
            new = _nearest(node, values, arithmetic)
        else:
            continue
        old = values[node.name]
        place = old.producer()
        assert place is not None
        graph.insert_after(place, arithmetic.nodes)
        old.replace_all_uses_with(new, replace_graph_outputs=True)
        new.shape, values[node.name] = old.shape, new
        new.name, old.name = old.name, f"{old.name}_as_exported"


def _is_float(node: fx.Node) -> bool:
    return isinstance(node.meta.get("val"), torch.SymFloat | float)


def _is_inexact_size(node: fx.Node) -> bool:
    """The exporter computes `int(h * 0.7)` in float32, and rounds `(n - 400) // 160` towards 0."""
    if not isinstance(node.meta.get("val"), torch.SymInt | torch.SymBool):
        return False
    is_division = node.target is operator.floordiv
    is_signed = is_division and not all(_formula(one).is_nonnegative for one in node.args)
    return is_signed or any(map(_is_float, node.all_input_nodes))


def _formula(size: Any) -> Any:
    size = size.meta["val"] if isinstance(size, fx.Node) else size
    return sympy.sympify(size) if isinstance(size, int | float) else expressions(size)[1]


def _as_in_python(node: fx.Node, values: dict[Any, ir.Value], arithmetic: Arithmetic) -> ir.Value:
    def known(other: fx.Node) -> ir.Value | None:
        inputs = other.all_input_nodes
        is_computed = inputs and not any(torch.is_tensor(one.meta["val"]) for one in inputs)
        return None if other is node or (_is_float(other) and is_computed) else values[other.name]

    return arithmetic.of_node(node, known)


def _doubles_or_halves(node: fx.Node) -> bool:
    """Whether a resize scales by powers of two, for which every way of rounding agrees."""
    image, _, factors = node.args
    shapes = (cast(fx.Node, one).meta["val"].shape[2:] for one in (node, image))
    ratios: Any = factors or [_formula(a) / _formula(b) for a, b in zip(*shapes, strict=True)]
    return all(sympy.sympify(r).is_number and math.frexp(r)[0] == 0.5 for r in ratios)


def _nearest(node: fx.Node, values: dict[Any, ir.Value], arithmetic: Arithmetic) -> ir.Value:
    """torch takes pixel `floor(i * (old / new))` in float32, and ONNX `floor(i / (new / old))`."""
    image, sizes, factors = cast(Any, node.args)
    op, constant, call = arithmetic.op, arithmetic.constant, arithmetic.call
    single = partial(arithmetic.cast, dtype=_FLOAT)
    result, dtype = values[image.name], values[node.name].dtype
    assert dtype is not None
    olds = [arithmetic.size(result, axis) for axis in range(2, image.meta["val"].dim())]
    given = [arithmetic.of_node(one, lambda other: values[other.name]) for one in sizes or factors]
    scaled = (call(math.floor, call(operator.mul, *pair)) for pair in zip(olds, given, strict=True))
    news = given if sizes else list(scaled)
    for axis, (old, new, factor) in enumerate(zip(olds, news, given, strict=True), 2):
        if sizes:
            step = op("Div", _FLOAT, single(old), single(new))
        else:
            step = single(call(operator.truediv, constant(1.0), factor))
        # For a small image, torch ignores a factor that has kept or doubled the size.
        for times in (1, 2) if factors and len(news) == 2 else ():
            is_small = call(operator.le, call(operator.add, *news), constant(_SMALL_IMAGE))
            is_so = call(operator.eq, new, call(operator.mul, old, constant(times)))
            is_ignored = call(operator.and_, is_small, is_so)
            step = op("Where", _FLOAT, is_ignored, single(constant(1 / times)), step)
        pixels = single(op("Range", INT, constant(0), new, constant(1)))
        sources = arithmetic.cast(op("Mul", _FLOAT, pixels, step), INT)
        sources = op("Min", INT, sources, call(operator.sub, old, constant(1)))
        result = op("Gather", dtype, result, sources, axis=axis)
    return result

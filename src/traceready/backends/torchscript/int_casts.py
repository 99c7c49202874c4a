"""Remove `aten::Int` from TorchScript graphs. Torch-TensorRT rejects those nodes.

A trace wraps each size in a tensor, does its arithmetic on tensors, and unwraps the result with
`aten::Int`. The same arithmetic on ints needs no unwrapping, and is just as dynamic.
"""

import io
from typing import Any

import torch
from torch.fx.passes.infra.pass_base import PassBase, PassResult

from traceready.backends.torchscript.graphs import of_script_node, script_nodes
from traceready.backends.torchscript.private import (
    ScriptGraph,
    ScriptNode,
    ScriptValue,
    clean_script_graph,
    inline_script_calls,
)
from traceready.passes.editing import PassError, at
from traceready.runtime import Location, quiet, summarise

_CAST = "aten::Int"
_ON_INTS = {
    "mul": "aten::mul",
    "floor_divide": "aten::floordiv",
    "remainder": "aten::remainder",
    "neg": "aten::neg",
    "abs": "prim::abs",
    "maximum": "prim::max",
    "minimum": "prim::min",
}


def int_casts(module: torch.jit.ScriptModule) -> list[Location | None]:
    """The source line of each `aten::Int` in the module's graph, or None where it has none."""
    if not isinstance(module, torch.jit.ScriptModule):
        raise PassError("RemoveIntCasts", f"needs a ScriptModule, got {type(module).__name__}")
    graph = module.inlined_graph  # Its nodes live only as long as it does.
    return [_location(node) for node in script_nodes(graph) if node.kind() == _CAST]


def _location(cast: ScriptNode) -> Location | None:
    """A trace records no line for the cast itself, but does for what it casts."""
    neighbours = (cast, cast.input().node(), *(use.user for use in cast.output().uses()))
    return next(filter(None, map(of_script_node, neighbours)), None)


class RemoveIntCasts(PassBase):
    """Turn a ScriptModule's size arithmetic on tensors back into arithmetic on ints.

    A cast of a tensor's contents, or of a float, has to stay: `int_casts` lists those.
    With `strict`, any that stays raises PassError.
    """

    def __init__(self, *, strict: bool = False) -> None:
        self.strict = strict

    def call(self, graph_module: Any) -> PassResult:
        before = int_casts(graph_module)
        module = _reloaded(graph_module)  # A deep copy would share its graph with the original.
        graph = module.graph
        inline_script_calls(graph)
        integers = _Integers(graph)
        for node in script_nodes(graph):
            integers.visit(node)
        clean_script_graph(graph)
        module = _reloaded(module)
        left = int_casts(module)
        if self.strict and left:
            lines = "".join(f"\n  {at(location)}" for location in dict.fromkeys(left))
            raise PassError("RemoveIntCasts", f"{len(left)} {_CAST} nodes remain:{lines}")
        return PassResult(module, len(left) != len(before))


def _reloaded(module: torch.jit.ScriptModule) -> Any:
    file = io.BytesIO()
    try:
        with quiet():
            torch.jit.save(module, file)
            file.seek(0)
            return torch.jit.load(file)
    except RuntimeError as error:
        raise PassError(
            "RemoveIntCasts", f"the module cannot be saved: {summarise(error)}"
        ) from error


class _Integers:
    """Walks a graph in order, and gives each tensor that wraps an int a twin that is the int."""

    def __init__(self, graph: ScriptGraph) -> None:
        self.graph = graph
        self.twins: dict[int, ScriptValue] = {}
        self.node: ScriptNode = None

    def visit(self, node: ScriptNode) -> None:
        self.node = node
        kind, inputs = node.kind(), list(node.inputs())
        if kind == _CAST and (twin := self._twin(inputs[0])) is not None:
            node.output().replaceAllUsesWith(twin)
        elif kind == "prim::NumToTensor" and inputs[0].type().kind() == "IntType":
            self.twins[node.output().unique()] = inputs[0]
        elif kind == "prim::TupleUnpack" and inputs[0].node().kind() == "prim::TupleConstruct":
            for output, packed in zip(node.outputs(), inputs[0].node().inputs(), strict=True):
                output.replaceAllUsesWith(packed)  # Sizes that a submodule returned.
        elif kind.startswith("aten::") and any(value.unique() in self.twins for value in inputs):
            self._arithmetic(kind.removeprefix("aten::"), inputs)

    def _arithmetic(self, name: str, inputs: list[ScriptValue]) -> None:
        in_place = name.endswith("_")
        known = self.node.outputsSize() == 1 and (not in_place or inputs[0].unique() in self.twins)
        twin = self._compute(name.removesuffix("_"), inputs) if known else None
        if in_place:  # From here on, the old name holds the new value.
            self.twins.pop(inputs[0].unique(), None)
        if twin is not None:
            self.twins[self.node.output().unique()] = twin

    def _compute(self, name: str, inputs: list[ScriptValue]) -> ScriptValue | None:
        if name == "div" and len(inputs) == 3:
            return self._divide(self._twin(inputs[0]), self._twin(inputs[1]), inputs[2].toIValue())
        operands: list[ScriptValue] = list(map(self._twin, inputs))
        if any(operand is None for operand in operands):
            return None
        if name in _ON_INTS:
            return self._emit(_ON_INTS[name], *operands)
        if name in ("add", "sub", "rsub") and len(operands) == 3:
            left, right = operands[1::-1] if name == "rsub" else operands[:2]
            if operands[2].toIValue() != 1:
                right = self._emit("aten::mul", right, operands[2])
            return self._emit("aten::add" if name == "add" else "aten::sub", left, right)
        if name == "pow" and operands[1].toIValue() in (1, 2, 3, 4):  # Script's `**` gives a float.
            product = operands[0]
            for _ in range(operands[1].toIValue() - 1):
                product = self._emit("aten::mul", product, operands[0])
            return product
        return None

    def _divide(self, left: ScriptValue, right: ScriptValue, rounding: Any) -> ScriptValue | None:
        if left is None or right is None or rounding not in ("floor", "trunc"):
            return None
        if rounding == "floor":
            return self._emit("aten::floordiv", left, right)
        # Rounding towards zero is the quotient of the magnitudes, with the sign put back.
        quotient = self._emit(
            "aten::floordiv", *(self._emit("prim::abs", v) for v in (left, right))
        )
        sign = self._emit("prim::min", self._emit("aten::mul", left, right), self._constant(1))
        return self._emit("aten::mul", quotient, self._emit("prim::max", sign, self._constant(-1)))

    def _twin(self, value: ScriptValue) -> ScriptValue | None:
        if value.type().kind() == "IntType":
            return value
        constant = value.toIValue()
        written = any(use.user.kind().endswith("_") and not use.offset for use in value.uses())
        if isinstance(constant, torch.Tensor) and not written:
            is_int = constant.dim() == 0 and constant.dtype == torch.int64
            return self._constant(int(constant)) if is_int else None
        return self.twins.get(value.unique())

    def _constant(self, number: int) -> ScriptValue:
        with self.graph.insert_point_guard(self.node):
            return self.graph.insertConstant(number)

    def _emit(self, kind: str, *operands: ScriptValue) -> ScriptValue:
        node = self.graph.create(kind, list(operands), 1)
        node.copyMetadata(self.node)
        node.insertBefore(self.node)
        return node.output().setType(torch.IntType.get())

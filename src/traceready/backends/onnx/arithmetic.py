"""Python's arithmetic on sizes as ONNX nodes: ints in int64, and floats in double precision."""

import math
import operator
from collections.abc import Callable
from functools import reduce
from typing import Any

import onnx_ir as ir
import torch
from torch import fx

from traceready.errors import TracereadyError

INT, DOUBLE, BOOL = ir.DataType.INT64, ir.DataType.DOUBLE, ir.DataType.BOOL

_ARITHMETIC = {
    operator.add: "Add",
    operator.sub: "Sub",
    operator.mul: "Mul",
    operator.neg: "Neg",
    operator.abs: "Abs",
    abs: "Abs",
    torch.sym_max: "Max",
    torch.sym_min: "Min",
}
_TESTS = {
    operator.eq: "Equal",
    operator.lt: "Less",
    operator.le: "LessOrEqual",
    operator.gt: "Greater",
    operator.ge: "GreaterOrEqual",
    operator.and_: "And",
    operator.or_: "Or",
    torch.sym_not: "Not",
}
_IN_DOUBLE = {
    operator.truediv: "Div",
    operator.pow: "Pow",
    math.pow: "Pow",
    torch.sym_sqrt: "Sqrt",
    torch.sym_float: "Identity",
}
_ROUNDINGS = {
    math.floor: "Floor",
    math.ceil: "Ceil",
    round: "Round",
    math.trunc: "Identity",
    torch.sym_int: "Identity",
}


class NoSuchArithmetic(TracereadyError):
    """An operation on sizes that has no ONNX form here."""


class Arithmetic:
    """Collects new `nodes`, in order. Equal steps are computed once."""

    def __init__(self, prefix: str) -> None:
        self.prefix = prefix
        self.nodes: list[ir.Node] = []
        self._known: dict[Any, ir.Value] = {}

    def op(self, name: str, dtype: ir.DataType, *inputs: ir.Value, **attributes: Any) -> ir.Value:
        """The result of one ONNX operator."""
        key = name, *map(id, inputs), repr(attributes)
        if key not in self._known:
            label = f"{self.prefix}_{len(self._known)}"
            node = ir.node(name, inputs, attributes, name=f"node_{label}")
            node.outputs[0].name, node.outputs[0].dtype = label, dtype
            self.nodes.append(node)
            self._known[key] = node.outputs[0]
        return self._known[key]

    def constant(self, number: Any) -> ir.Value:
        dtype = {bool: BOOL, float: DOUBLE}.get(type(number), INT)
        if (key := (dtype, repr(number))) not in self._known:
            tensor = ir.tensor(number, dtype, name=f"{self.prefix}_constant_{len(self._known)}")
            self._known[key] = self.op("Constant", dtype, value=tensor)
        return self._known[key]

    def size(self, tensor: ir.Value, axis: int) -> ir.Value:
        return self.op("Gather", INT, self.op("Shape", INT, tensor), self.constant(axis))

    def cast(self, value: ir.Value, dtype: ir.DataType) -> ir.Value:
        return value if value.dtype == dtype else self.op("Cast", dtype, value, to=int(dtype))

    def of_node(self, node: Any, known: Callable[[fx.Node], ir.Value | None]) -> ir.Value:
        """Compute an FX node, down to the nodes that are `known` already."""
        if not isinstance(node, fx.Node):
            return self.constant(node)
        if (value := known(node)) is not None:
            return value
        operands: Any = node.args[0] if node.target is torch.sym_sum else node.args
        values = [self.of_node(operand, known) for operand in operands]
        if node.target is torch.sym_sum:
            return reduce(lambda a, b: self.call(operator.add, a, b), values)
        return self.call(node.target, *values)

    def call(self, function: Any, *values: ir.Value) -> ir.Value:
        """What `function` does to Python numbers."""
        dtypes = {value.dtype for value in values}
        dtype = BOOL if dtypes == {BOOL} else INT if dtypes <= {INT, BOOL} else DOUBLE
        if function in (operator.floordiv, operator.mod):
            return self._division(function, *(self.cast(value, dtype) for value in values))
        if function is operator.ne:
            return self.op("Not", BOOL, self.call(operator.eq, *values))
        if function in _IN_DOUBLE or (function in _ROUNDINGS and len(values) == 1):
            name = _IN_DOUBLE.get(function) or _ROUNDINGS[function]
            result = self.op(name, DOUBLE, *(self.cast(value, DOUBLE) for value in values))
            is_int = function in _ROUNDINGS or (function is operator.pow and dtype == INT)
            return self.cast(result, INT) if is_int else result
        if name := _ARITHMETIC.get(function) or _TESTS.get(function, ""):
            operands = (self.cast(value, dtype) for value in values)
            return self.op(name, BOOL if function in _TESTS else dtype, *operands)
        raise NoSuchArithmetic(f"ONNX has no `{getattr(function, '__name__', function)}` on sizes")

    def _division(self, function: Any, a: ir.Value, b: ir.Value) -> ir.Value:
        """ONNX's `Div` rounds towards zero, and Python's `//` down."""
        if a.dtype == INT:
            rest = self.op("Mod", INT, a, b)
            exact = self.op("Sub", INT, a, rest)
            return rest if function is operator.mod else self.op("Div", INT, exact, b)
        whole = self.op("Floor", DOUBLE, self.op("Div", DOUBLE, a, b))
        if function is operator.floordiv:
            return whole
        return self.op("Sub", DOUBLE, a, self.op("Mul", DOUBLE, whole, b))

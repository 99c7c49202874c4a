"""Writes formulas of sizes into the graph, as the arguments of its operators."""

import operator
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import sympy
import torch

from traceready.backends.export.symbolic import private
from traceready.backends.export.symbolic.arms import FACTORIES
from traceready.backends.export.symbolic.knowledge import Knowledge
from traceready.backends.export.symbolic.operators import symbolic_in, tensors_in
from traceready.backends.export.symbolic.private import Recorder, formula_of, is_from_shapes
from traceready.backends.export.symbolic.sizes import Sizes, either
from traceready.runtime.private import operator_name

aten = torch.ops.aten

_PADS = (aten.pad.default, aten.constant_pad_nd.default)
_COPIES = (aten.contiguous.default, aten.clone.default, aten.alias.default)
CAN_IDLE = (*_PADS, *_COPIES, aten.roll.default, aten.slice.Tensor)
"""The operators for which `idle_unless` has arguments."""
_ARITHMETIC: dict[Any, Callable[[Any, Any], Any]] = {
    sympy.Add: operator.add,
    sympy.Mul: operator.mul,
    private.FloorDiv: operator.floordiv,
    private.Mod: operator.mod,
    private.PythonMod: operator.mod,
    private.Max: torch.sym_max,
    private.Min: torch.sym_min,
}


class Numbers:
    def __init__(self, sizes: Sizes, recorder: Recorder) -> None:
        self.sizes, self.recorder = sizes, recorder
        self._numbers: dict[Any, Any] = {}

    def number(self, formula: Any) -> Any:
        """A size that the graph computes by this formula. None if it cannot be written."""
        if formula not in self._numbers:
            self._numbers[formula] = self._computed(formula)
        return self._numbers[formula]

    def _computed(self, formula: Any) -> Any:
        if formula.is_Atom:
            return int(formula) if formula.is_Integer else self.recorder.size_named(formula)
        kind, operands = formula.func, formula.args
        if formula.is_Pow and formula.exp.is_Integer and formula.exp > 0:
            kind, operands = sympy.Mul, [formula.base] * int(formula.exp)
        numbers = list(map(self.number, operands))
        if kind not in _ARITHMETIC or any(number is None for number in numbers):
            return None
        return reduce(_ARITHMETIC[kind], numbers)

    def idle_unless(self, test: Any, op: Any, args: Sequence[Any]) -> Sequence[Any] | None:
        """Arguments with which an operator returns its input where `test` fails, if it has any."""

        def chosen(value: Any, otherwise: Any) -> Any:
            formulas = formula_of(value), formula_of(otherwise)
            return self.number(either(test, *formulas, self.sizes.known))

        if op in _PADS or op is aten.roll.default:
            changed = [chosen(amount, 0) for amount in args[1]]
            new = [args[0], changed, *args[2:]]
        elif op is aten.slice.Tensor and tuple(args[4:]) in ((), (1,)):
            given: list[Any] = [*args, *(0, None, None)[len(args) - 1 :]]
            tensor, dim, start, end = given[:4]
            size = tensor.shape[dim]
            is_open = end is None or (type(end) is int and end >= 2**62)
            changed = [chosen(0 if start is None else start, 0)]
            changed.append(size if is_open else chosen(end, size))
            new = [tensor, dim, *changed]
        else:
            return args if op in _COPIES else None
        return None if any(one is None for one in changed) else new

    def plainly(self, args: Any, known: Knowledge | None = None, least: int | None = None) -> Any:
        """Each size by its normal formula, which spares later passes the model's arithmetic.

        A size that is `known` to be a constant becomes that. None is below `least`.
        """

        def plain(size: Any) -> Any:
            formula = formula_of(size)
            if not is_from_shapes(formula):
                return size
            if known and (low := known.least(formula)) == -known.least(-formula):
                return int(low)
            if least is not None:
                formula = self.sizes.known.normal(private.Max(formula, least, evaluate=False))
            number = None if formula.is_Symbol else self.number(formula)
            return size if number is None else number

        return private.tree_map_only(torch.SymInt, plain, tuple(args))

    def for_every_size(self, test: Any, known: Knowledge, op: Any, args: Any) -> Any:
        """Arguments that are the same where `test` holds, and more likely legal where it fails."""
        name = operator_name(op) if private.is_aten(op) else ""
        if op in _PADS:
            return self.idle_unless(test, op, args) or args
        if name.removeprefix("new_") in FACTORIES:
            at = int(name.startswith("new_"))
            return (*args[:at], *self.plainly(args[at : at + 1], least=0), *args[at + 1 :])
        if name.removeprefix("_").startswith("upsample_"):
            return self.plainly(args, least=1)
        if name in ("view", "reshape") and not any(True for _ in symbolic_in(tensors_in(args))):
            return self.plainly(args, known)
        return args

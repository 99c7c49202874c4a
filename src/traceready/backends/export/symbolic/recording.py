"""Stands between the model and export's tracer, and sees each operator that is recorded."""

import operator
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache, partial, reduce
from typing import Any

import sympy
import torch
from torch.overrides import TorchFunctionMode

from traceready.backends.export.symbolic import private, substitutes
from traceready.backends.export.symbolic.arms import Arm, Refused, is_harmless
from traceready.backends.export.symbolic.knowledge import Knowledge
from traceready.backends.export.symbolic.memory import Memory
from traceready.backends.export.symbolic.operators import Operators, symbolic_in, tensors_in
from traceready.backends.export.symbolic.optional import Optional
from traceready.backends.export.symbolic.private import Recorder, formula_of
from traceready.backends.export.symbolic.sizes import Sizes, either
from traceready.errors import TracereadyError
from traceready.runtime import Locator, overridden
from traceready.runtime.private import written_tensors
from traceready.runtime.progress import announce

aten = torch.ops.aten

_LONGEST_FORMULA = 400
_PADS = (aten.pad.default, aten.constant_pad_nd.default)
_COPIES = (aten.contiguous.default, aten.clone.default, aten.alias.default)
_READ_LAYOUT = (torch.Tensor.stride, torch.Tensor.storage_offset, torch.Tensor.is_contiguous)
_ARITHMETIC: dict[Any, Callable[[Any, Any], Any]] = {
    sympy.Add: operator.add,
    sympy.Mul: operator.mul,
    private.FloorDiv: operator.floordiv,
    private.Mod: operator.mod,
    private.PythonMod: operator.mod,
    private.Max: torch.sym_max,
    private.Min: torch.sym_min,
}


@lru_cache(4096)
def _length(formula: Any) -> int:
    return 1 + sum(map(_length, formula.args))


class Recording(TorchFunctionMode):
    """One pass of the model through the tracer."""

    def __init__(self, sizes: Sizes, recorder: Recorder, for_onnx: bool) -> None:
        super().__init__()
        self.sizes, self.recorder, self.for_onnx = sizes, recorder, for_onnx
        self.operators, self.memory = Operators(sizes), Memory()
        self.arms: list[Arm] = []
        """The arms that are running, outermost first."""
        self.has_forked = self.has_merged = self._has_warned = False
        self.steps: dict[int, tuple[torch.Tensor, Any, Any, Any]] = {}
        """By its id, each tensor that an arm has made, with the operator and its arguments."""
        self.optionals: list[Optional] = []
        self._numbers: dict[Any, Any] = {}

    @contextmanager
    def in_use(self) -> Iterator[None]:
        guards_watched = overridden(self.sizes, on_guard=self.spoil_arms)
        with self, self.recorder.intercepted(self._handle), guards_watched:
            yield

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if not self.sizes.is_in_operator and self.recorder.is_active:
            if func in _READ_LAYOUT:
                self.operators.guard_layouts()
            elif func is torch.Tensor.contiguous and any(True for _ in symbolic_in(args)):
                return aten.contiguous.default(*args, **kwargs)  # The method may record nothing.
            elif (grid := substitutes.grid_of_max_pool(func, args, kwargs)) and (
                self.for_onnx or any(isinstance(cells, torch.SymInt) for cells in grid)
            ):
                if (pooled := substitutes.adaptive_pool(args[0], grid, is_max=True)) is not None:
                    return pooled
        return func(*args, **kwargs)

    def finish(self, result: Any) -> None:
        """Raises if a merge has turned out not to be faithful."""
        inputs = [node.meta.get("val") for node in self.recorder.graph.find_nodes(op="placeholder")]
        self.memory.note_use(tensors_in((result, inputs)))
        if not all(optional.was_opened for optional in self.optionals):
            raise TracereadyError(
                "an argument is None at some sizes only: prepare with ignore='shape-branch'"
            )

    def known_here(self) -> Knowledge:
        """What holds wherever the model comes to the line that is running."""
        return self.sizes.known.assuming(sympy.And(*(arm.test for arm in self.arms)))

    def spoil_arms(self) -> None:
        """Something is about to happen that is right only where the running arms are taken."""
        if not all(arm.is_taken for arm in self.arms):
            raise Refused
        for arm in self.arms:
            arm.is_spoilt = True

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

    def _handle(self, op: Any, args: Any, kwargs: Any) -> Any:
        if self.sizes.is_in_operator or op is torch.ops.prim.device.default:
            return self.recorder.record(op, args, kwargs)
        given, written = tensors_in((args, kwargs)), written_tensors(op, args, kwargs)
        self.memory.note_use(given, written)
        if self.arms:
            is_own = self.arms[-1].own.issuperset(map(self.memory.home, written))
            is_sure = op is private.ASSERT_SIZES and self.sizes.is_sure(args[0])
            if not (is_sure or (is_own and is_harmless(op, args, kwargs))):
                self.spoil_arms()
        result = self._recorded(op, args, kwargs)
        self._watch_growth(result)
        if not len(self.recorder.graph.nodes) % 20:
            announce(f"tracing, {len(self.recorder.graph.nodes)} steps so far")
        for tensor in tensors_in(result):
            if given and private.may_return_its_input(op) and not written:
                self.memory.note_view(tensor, given[0])
            if self.arms and self.memory.home(tensor) not in map(self.memory.home, given):
                for arm in self.arms:
                    arm.own.add(self.memory.home(tensor))
        if self.arms and written:
            self.steps.clear()  # Running them again would miss the change.
        elif self.arms and given and torch.is_tensor(result):  # A factory copies what is held.
            self.steps[id(result)] = result, op, args, kwargs
        return result

    def _watch_growth(self, result: Any) -> None:
        """The time that torch's solver takes explodes with the length of a formula."""
        formulas = map(formula_of, symbolic_in(result))
        if self._has_warned or max(map(_length, formulas), default=0) <= _LONGEST_FORMULA:
            return
        place = Locator().here()[0]
        text = f"the formulas of the sizes have grown long at {place}, so export may take minutes"
        if self.has_forked:
            raise TracereadyError(text)  # A guard in place of the merge keeps them short.
        self._has_warned = True
        warnings.warn(f"traceready: {text}. Make fewer axes dynamic", stacklevel=1)

    def _recorded(self, op: Any, args: Any, kwargs: Any) -> Any:
        if self.has_merged and op is aten.view.default:
            op = aten.reshape.default  # A merged tensor need not have the layout of its arm.
        with self.recorder.resumed():
            if self.arms and op in _PADS:  # In the other arm, its amounts may be illegal.
                args = self.idle_unless(self.arms[-1].test, op, args) or args
            args = private.tree_map_only(torch.SymInt, self._plainly, tuple(args))
            substitute = (substitutes.FOR_ONNX if self.for_onnx else substitutes.ALWAYS).get(op)
            if substitute:
                with overridden(self, arms=[]):
                    if (result := substitute(*args, **kwargs)) is not None:
                        return result
        if op is aten.contiguous.default:
            args = self.recorder.twin_of(args[0]), *args[1:]
        return self.operators.run(partial(self.recorder.record, op, args, kwargs), op, args, kwargs)

    def _plainly(self, size: Any) -> Any:
        """The size by its normal formula, which spares later passes the model's arithmetic."""
        formula = formula_of(size)
        is_free = not formula.is_Symbol and self.sizes.is_from_shapes(formula)
        plain = self.number(formula) if is_free else None
        return size if plain is None else plain

"""Stands between the model and export's tracer, and sees each operator that is recorded."""

import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import sympy
import torch
from torch.overrides import TorchFunctionMode

from traceready.backends.export.private import ASSERT_SIZES
from traceready.backends.export.symbolic import private, recurrent, substitutes
from traceready.backends.export.symbolic.arms import (
    Arm,
    Refused,
    Unfaithful,
    is_harmless,
    is_legal,
    is_smooth,
)
from traceready.backends.export.symbolic.knowledge import Knowledge
from traceready.backends.export.symbolic.memory import Memory, depends_on_layout
from traceready.backends.export.symbolic.numbers import CAN_IDLE, Numbers
from traceready.backends.export.symbolic.operators import Operators, symbolic_in, tensors_in
from traceready.backends.export.symbolic.optional import Optional
from traceready.backends.export.symbolic.polynomials import length_of
from traceready.backends.export.symbolic.private import Recorder, formula_of
from traceready.backends.export.symbolic.sizes import Sizes
from traceready.backends.export.symbolic.state import State
from traceready.backends.export.symbolic.views import views_kept_general
from traceready.runtime import Locator, overridden
from traceready.runtime.private import operator_name, written_tensors
from traceready.runtime.progress import announce

aten = torch.ops.aten

_LONGEST_FORMULA = 400
_READ_LAYOUT = (torch.Tensor.stride, torch.Tensor.storage_offset, torch.Tensor.is_contiguous)


class Recording(TorchFunctionMode):
    """One pass of the model through the tracer."""

    def __init__(self, sizes: Sizes, recorder: Recorder, state: State, for_onnx: bool) -> None:
        super().__init__()
        self.state = state
        self.sizes, self.recorder, self.for_onnx = sizes, recorder, for_onnx
        self.operators, self.memory = Operators(sizes), Memory()
        self.arms: list[Arm] = []
        """The arms that are running, outermost first."""
        self.has_forked = self.has_merged = self.has_operators = self._has_warned = False
        self.steps: dict[int, tuple[torch.Tensor, Any, Any, Any]] = {}
        """By its id, each tensor that an arm has made, with the operator and its arguments."""
        self.optionals: list[Optional] = []
        self.numbers = Numbers(sizes, recorder)
        self._constants: set[int] = set()
        """The storages that owe nothing to an input or a weight, and so need no gradient."""

    @contextmanager
    def in_use(self) -> Iterator[None]:
        guards_watched = overridden(self.sizes, on_guard=self.spoil_arms)
        recurrent.keep_lengths_free(self.sizes.fakes)
        views = views_kept_general(self.sizes)
        with self, self.recorder.intercepted(self.handle), guards_watched, views:
            yield

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if not self.sizes.is_in_operator and self.recorder.is_active:
            if func in _READ_LAYOUT:
                self._before_reading_layout(args[0])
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
            raise Unfaithful("an argument is None at some sizes only")
        results = self.recorder.nodes_of(tensors_in(result))
        if self.has_merged and depends_on_layout(self.recorder.graph, results):
            raise Unfaithful("a change in place depends on a layout that a merge may have changed")

    def known_here(self) -> Knowledge:
        """What holds wherever the model comes to the line that is running."""
        return self.sizes.known.assuming(sympy.And(*(arm.test for arm in self.arms)))

    def spoil_arms(self) -> None:
        """Something is about to happen that is right only where the running arms are taken."""
        if not all(arm.is_taken for arm in self.arms):
            raise Refused
        for arm in self.arms:
            arm.is_spoilt = True

    def handle(self, op: Any, args: Any, kwargs: Any) -> Any:
        """Record one operator."""
        if self.sizes.is_in_operator or op is torch.ops.prim.device.default:
            return self.recorder.record(op, args, kwargs)
        given, written = tensors_in((args, kwargs)), written_tensors(op, args, kwargs)
        self.memory.note_use(given, written)
        if self.arms and not self._may_run_always(op, args, kwargs, given, written):
            self.spoil_arms()
        if private.is_aten(op) and operator_name(op).startswith("as_strided"):
            self._before_reading_layout(args[0])
        profile = sys.getprofile()
        if self.arms:
            sys.setprofile(None)  # An arm watches only the model's own calls.
        try:
            result = self._recorded(op, args, kwargs)
        finally:
            if self.arms:
                sys.setprofile(profile)
        self._watch_growth(result)
        if not len(self.recorder.graph.nodes) % 20:
            announce(f"tracing, {len(self.recorder.graph.nodes)} steps so far")
        if given and private.may_return_its_input(op) and not written:
            for tensor in tensors_in(result):
                self.memory.note_view(tensor, given[0])
        if self.arms:
            self._note_step(op, args, kwargs, result, given, written)
        return result

    def _may_run_always(self, op: Any, args: Any, kwargs: Any, given: Any, written: Any) -> bool:
        if op is ASSERT_SIZES:
            return self.sizes.is_sure(args[0])
        is_own = self.arms[-1].own.issuperset(map(self.memory.home, written))
        is_constant = self._constants.issuperset(map(self.memory.home, given))
        return (
            is_own
            and is_harmless(op, args, kwargs)
            and (is_constant or is_smooth(op, args, self.sizes.known))
        )

    def _note_step(
        self, op: Any, args: Any, kwargs: Any, result: Any, given: Any, written: Any
    ) -> None:
        sources, homes = (set(map(self.memory.home, ts)) for ts in (given, tensors_in(result)))
        for arm in self.arms:
            arm.own |= homes - sources
        is_constant = sources <= self._constants
        self._constants = self._constants | homes if is_constant else self._constants - homes
        if written:
            self.steps.clear()  # Running them again would miss the change.
        elif op in CAN_IDLE:
            self.steps[id(result)] = result, op, args, kwargs
        if private.is_aten(op) and not is_legal(op, given, result, self.sizes.known):
            self.spoil_arms()

    def _before_reading_layout(self, tensor: torch.Tensor) -> None:
        if self.has_merged:
            raise Unfaithful("the model reads a layout that a merge may have changed")
        self.operators.guard_layouts(tensor)

    def _watch_growth(self, result: Any) -> None:
        """The time that torch's solver takes explodes with the length of a formula."""
        formulas = map(formula_of, symbolic_in(result))
        if self._has_warned or max(map(length_of, formulas), default=0) <= _LONGEST_FORMULA:
            return
        place = Locator().here()[0]
        text = f"the formulas of the sizes have grown long at {place}, so export may take minutes"
        if self.has_forked:
            raise Unfaithful(text)  # A guard in place of the merge keeps them short.
        self._has_warned = True
        warnings.warn(f"traceready: {text}. Make fewer axes dynamic", stacklevel=1)

    def _recorded(self, op: Any, args: Any, kwargs: Any) -> Any:
        if self.has_merged and op is aten.view.default:
            op = aten.reshape.default  # A merged tensor need not have the layout of its arm.
        with self.recorder.resumed():
            if self.arms:
                args = self.numbers.for_every_size(self.arms[-1].test, self.known_here(), op, args)
            args = self.numbers.plainly(args)
            substitute = (substitutes.FOR_ONNX if self.for_onnx else substitutes.ALWAYS).get(op)
            if substitute:
                with overridden(self, arms=[]):
                    if (result := substitute(*args, **kwargs)) is not None:
                        return result
        if op is aten.contiguous.default:
            with self.sizes.as_in_the_example():
                args = self.recorder.twin_of(args[0]), *args[1:]
        record = partial(self.recorder.record, op, args, kwargs)
        with recurrent.kept_whole(op, args):
            return self.operators.run(record, op, args, kwargs)

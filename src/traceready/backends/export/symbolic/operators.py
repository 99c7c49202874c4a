"""Records operators without the guards that concern only their bookkeeping.

A graph calls the same operator as eager, and that chooses its memory layout when it runs. So an
operator's question needs a guard only if the shape of its result depends on the answer. To tell,
the operator is rehearsed on contiguous tensors: what it still has to ask there is guarded.
"""

import math
from collections.abc import Callable, Iterator
from itertools import chain
from typing import Any, NamedTuple

import sympy
import torch

from traceready.backends.export.symbolic import private
from traceready.backends.export.symbolic.ordinary import Lengths, lengths_in, ordinarily
from traceready.backends.export.symbolic.polynomials import length_of
from traceready.backends.export.symbolic.private import example_of, formula_of, is_from_shapes
from traceready.backends.export.symbolic.sizes import Sizes, as_test
from traceready.log import swallowing
from traceready.runtime.private import operator_name

Questions = dict[Any, Any]
"""Formulas, each with the value that it was given."""

_LONGEST_ON_LAYOUT = 60
_MIND_STRIDES = ("as_strided", "set_", "resize", "empty_strided")
_READ_CONTENTS = {torch.Tag.dynamic_output_shape, torch.Tag.data_dependent_output}


class _Rehearsal(NamedTuple):
    shapes: list[Any]
    questions: Questions


def tensors_in(tree: Any) -> list[torch.Tensor]:
    return [leaf for leaf in private.tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


def symbolic_in(tree: Any) -> Iterator[Any]:
    """The symbolic numbers in a tree, and the symbolic sizes of its tensors."""
    for leaf in private.tree_leaves(tree):
        has_shape = isinstance(leaf, torch.Tensor) and not leaf.is_nested
        for number in leaf.shape if has_shape else (leaf,):
            if isinstance(number, torch.SymInt | torch.SymFloat | torch.SymBool):
                yield number


def _shapes(tree: Any) -> list[Any]:
    return [tuple(map(formula_of, tensor.shape)) for tensor in tensors_in(tree)]


class Operators:
    """Runs each operator of one export on its fake tensors."""

    def __init__(self, sizes: Sizes) -> None:
        self.sizes = sizes
        self._about_layout: Questions = {}
        self._rehearsals: dict[Any, _Rehearsal | None] = {}

    def run(self, record: Callable[[], Any], operator: Any, args: Any, kwargs: Any) -> Any:
        """Call `record`, which runs the operator, and add the guards that its result needs."""
        numbers = list(symbolic_in((args, kwargs)))
        if not numbers or not self._is_understood(operator, (args, kwargs), numbers):
            return record()
        lengths = self.lengths_of((args, kwargs))
        # If the example has a length of 1, go on as if it had not, unless the operator minds.
        has_one = any(example_of(n) in (0, 1) for n in symbolic_in(tensors_in((args, kwargs))))
        pretends = has_one and self._rehearsal(operator, args, kwargs, lengths)
        questions: Questions = {}
        try:
            result = self.asking(record, lengths if pretends else None, questions)[0]
        except Exception:  # The model may catch it, and would not at every size.
            for question in questions.items():
                self.sizes.require(*question)
            raise
        if not all(is_from_shapes(formula_of(one)) for one in symbolic_in(result)):
            needed = questions
        elif needed := self.unsettled(
            questions, lengths := lengths | self.lengths_of(result), _LONGEST_ON_LAYOUT
        ):
            rehearsal = self._rehearsal(operator, args, kwargs, lengths)
            if rehearsal and self._are_equal(rehearsal.shapes, _shapes(result)):
                self._about_layout |= needed
                needed = rehearsal.questions
            else:
                needed = self.unsettled(needed, lengths)
        for formula, value in needed.items():
            self.sizes.require(formula, value)
        name = operator_name(operator)
        if name.startswith(("conv", "max_pool", "avg_pool")):  # They never give an empty map.
            for size in _shapes(result)[0][2:]:
                self.sizes.learn(size >= 1)
        return result

    def lengths_of(self, tree: Any) -> Lengths:
        return lengths_in(map(formula_of, symbolic_in(tensors_in(tree))), self.sizes.known)

    def guard_layouts(self, tensor: torch.Tensor) -> None:
        """Add the guards that were left out, because the model is about to read a stride."""
        for size in symbolic_in(tensor):
            if is_from_shapes(formula := formula_of(size)):
                self.sizes.require(sympy.Eq(formula, 1), example_of(size) == 1)
        while self._about_layout:
            self.sizes.require(*self._about_layout.popitem())

    def _are_equal(self, shapes: list[Any], others: list[Any]) -> bool:
        if not shapes or list(map(len, shapes)) != list(map(len, others)):
            return False
        return all(map(self.sizes.known.are_equal, chain(*shapes), chain(*others)))

    def _is_understood(self, operator: Any, given: Any, numbers: list[Any]) -> bool:
        return (
            private.is_aten(operator)
            and not _minds_ones_or_strides(operator, given[0])
            and not reads_contents(operator, given)
            and all(is_from_shapes(formula_of(number)) for number in numbers)
            and all(tensor.layout is torch.strided for tensor in tensors_in(given))
        )

    def asking(
        self, run: Callable[[], Any], lengths: Lengths | None, questions: Questions | None = None
    ) -> tuple[Any, Questions]:
        """Answer as the example would, or as is ordinary for these `lengths`.

        A real run gives `questions`. Its long ones are about strides, and not worth a proof.
        """
        longest = math.inf if questions is None else _LONGEST_ON_LAYOUT
        questions = {} if questions is None else questions

        def answer(formula: Any, example: Any) -> Any:
            if lengths is not None and isinstance(example, bool) and length_of(formula) <= longest:
                if (usual := ordinarily(formula, lengths, self.sizes.known)) is not None:
                    return usual
            questions[formula] = example
            return example

        with self.sizes.answered_by(answer):
            return run(), questions

    def unsettled(
        self, questions: Questions, lengths: Lengths, longest: float = math.inf
    ) -> Questions:
        known = self.sizes.known
        return {
            formula: value
            for formula, value in questions.items()
            if length_of(formula) > longest
            or not ordinarily(as_test(formula, value), lengths, known)
        }

    def _rehearsal(
        self, operator: Any, args: Any, kwargs: Any, lengths: Lengths
    ) -> _Rehearsal | None:
        """None if the operator raises. Equal calls, as in repeated blocks, are rehearsed once."""
        key = operator, lengths, self.sizes.known, repr(_described((args, kwargs)))
        if key not in self._rehearsals:
            self._rehearsals[key] = None

            def run() -> Any:
                given = private.tree_map_only(torch.Tensor, _contiguous_stand_in, (args, kwargs))
                return operator(*given[0], **given[1])

            with swallowing("rehearsing an operator"), private.uncached(self.sizes.fakes):
                result, questions = self.asking(run, lengths)
                if all(is_from_shapes(formula_of(one)) for one in symbolic_in(result)):
                    self._rehearsals[key] = _Rehearsal(_shapes(result), questions)
        return self._rehearsals[key]


def _minds_ones_or_strides(operator: Any, args: Any) -> bool:
    if not (name := operator_name(operator)).startswith("squeeze"):
        return name.startswith(_MIND_STRIDES)
    shape = args[0].shape
    dims = private.tree_leaves(args[1]) if len(args) > 1 else range(len(shape))
    return any(isinstance(shape[dim], torch.SymInt) for dim in dims if shape)


def _contiguous_stand_in(tensor: torch.Tensor) -> torch.Tensor:
    return torch.empty(tensor.shape, dtype=tensor.dtype, device=tensor.device)


def _described(given: Any) -> Any:
    return private.tree_map_only(torch.Tensor, lambda t: (t.shape, t.dtype, t.device), given)


def reads_contents(operator: Any, given: Any) -> bool:
    if operator_name(operator) == "index":  # Only a mask does.
        return any(t.dtype in (torch.bool, torch.uint8) for t in tensors_in(given)[1:])
    return not _READ_CONTENTS.isdisjoint(operator.tags)

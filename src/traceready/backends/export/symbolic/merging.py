"""One value of the graph for the two that the arms of a branch have given."""

from collections.abc import Container
from typing import Any

import sympy
import torch
import torch.nn.functional as F

from traceready.backends.export.symbolic.optional import Optional
from traceready.backends.export.symbolic.polynomials import terms
from traceready.backends.export.symbolic.private import Max, Min, formula_of, is_from_shapes
from traceready.backends.export.symbolic.recording import Recording
from traceready.backends.export.symbolic.sizes import either, indicator

_PLAIN = (str, float, type(None), torch.dtype, torch.device)


class Unlike(Exception):
    """The values are too different for one graph."""


class Merger:
    """Builds `a if test else b`. `older` has the ids of the objects from before the branch."""

    def __init__(self, recording: Recording, test: Any, older: Container[int]) -> None:
        self.recording, self.test, self.older = recording, test, older
        self._lists: set[int] = set()
        self._tensors: dict[tuple[int, int], torch.Tensor] = {}

    def merged(self, a: Any, b: Any, *, may_be_none: bool = False) -> Any:
        kinds = {type(a), type(b)}
        if a is b or (len(kinds) == 1 and type(a) in _PLAIN and a == b):
            return a
        if kinds <= {int, torch.SymInt}:
            return self._number(formula_of(a), formula_of(b))
        if kinds <= {bool, torch.SymBool}:
            known = self.recording.sizes.known
            return self._number(*(indicator(formula_of(one), known) for one in (a, b))) > 0
        if isinstance(a, torch.Tensor) and isinstance(b, torch.Tensor):
            if (key := (id(a), id(b))) not in self._tensors:
                self._tensors[key] = self._tensor(a, b)
                self.recording.memory.note_choice(self._tensors[key], a, b)
            return self._tensors[key]
        if may_be_none and (a is None or b is None) and torch.is_tensor(a if b is None else b):
            is_given = self.merged(a is not None, b is not None)
            self.recording.optionals.append(Optional(is_given, a if b is None else b))
            return self.recording.optionals[-1]
        if kinds == {slice}:
            return slice(*map(self.merged, *((s.start, s.stop, s.step) for s in (a, b))))
        is_new_list = kinds == {list} and id(a) not in self.older and id(b) not in self.older
        if (is_new_list or kinds in ({tuple}, {torch.Size})) and len(a) == len(b):
            if is_new_list and not self._lists.isdisjoint((id(a), id(b))):
                raise Unlike  # It has two names.
            self._lists |= {id(a), id(b)} if is_new_list else set()
            return type(a)(list(map(self.merged, a, b)))
        raise Unlike

    def _number(self, a: Any, b: Any) -> Any:
        sizes = self.recording.sizes
        if not (is_from_shapes(a) and is_from_shapes(b)):
            raise Unlike
        formula = either(self.test, a, b, sizes.known)
        is_tangled = formula not in (a, b) and any(
            len(product.free_symbols) > 1 and product.is_Mul and product.has(Min, Max)
            for product in terms(formula)
        )  # Little could be proved of it, so that each later step would add a guard.
        if is_tangled or (number := self.recording.numbers.number(formula)) is None:
            raise Unlike
        return number

    def _tensor(self, a: torch.Tensor, b: torch.Tensor) -> Any:
        if len({(one.dim(), one.dtype, one.device, one.layout) for one in (a, b)}) > 1:
            raise Unlike
        self.recording.has_merged = True
        for test, made, base in ((self.test, a, b), (sympy.Not(self.test), b, a)):
            if (result := self._redone(test, made, base)) is not None:
                return result
        shape = list(map(self.merged, a.shape, b.shape))
        holds = torch.full((), self.merged(1, 0), dtype=torch.int64, device=a.device) > 0
        if a.dtype is torch.bool:  # ONNX Runtime can neither pad nor choose truth values.
            return (
                torch.where(holds, self._fitted(a.int(), shape), self._fitted(b.int(), shape)) > 0
            )
        return torch.where(holds, self._fitted(a, shape), self._fitted(b, shape))

    def _redone(self, test: Any, made: Any, base: torch.Tensor) -> Any:
        """If an arm only pads, crops or rolls `base`: the same, by 0 where `test` fails."""
        if made is base or id(made) not in self.recording.steps:
            return base if made is base else None
        _, op, args, kwargs = self.recording.steps[id(made)]
        if not args or args[0] is made or (inner := self._redone(test, args[0], base)) is None:
            return None
        idle = self.recording.numbers.idle_unless(test, op, (inner, *args[1:]))
        if idle is None:
            return None
        self.recording.recorder.discard(made)
        return op(*idle, **kwargs)

    def _fitted(self, tensor: torch.Tensor, shape: list[Any]) -> torch.Tensor:
        """Cropped or padded to `shape`, which it has already where its arm is taken."""
        known = self.recording.sizes.known
        for dim, size in enumerate(shape):
            if not known.decide(formula_of(tensor.shape[dim]) <= formula_of(size)):
                tensor = torch.ops.aten.slice.Tensor(tensor, dim, 0, size)
        missing = [formula_of(size - own) for size, own in zip(shape, tensor.shape, strict=True)]
        if all(known.are_equal(amount, 0) for amount in missing):
            return tensor
        amounts = [
            n for amount in reversed(missing) for n in (0, self.recording.numbers.number(amount))
        ]
        if any(amount is None for amount in amounts):
            raise Unlike
        return F.pad(tensor, amounts)

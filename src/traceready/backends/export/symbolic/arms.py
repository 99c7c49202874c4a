"""What one arm of a branch may do, if the graph is to compute it whichever way the test goes."""

from dataclasses import dataclass, field
from typing import Any

import sympy
import torch
from torch import fx

from traceready.analysis.vocabulary import words
from traceready.backends.export.symbolic import private
from traceready.backends.export.symbolic.knowledge import Knowledge
from traceready.backends.export.symbolic.operators import reads_contents, symbolic_in, tensors_in
from traceready.backends.export.symbolic.snapshot import Snapshot
from traceready.runtime.private import operator_name

_CHEAP = words(
    "pad constant_pad_nd roll flip cat concat concatenate stack repeat tile clone contiguous copy "
    "to type_as _to_copy _assert_tensor_metadata lift_fresh lift_fresh_copy detach fill zero "
    "masked_fill where tril triu meshgrid outer unflatten flatten reshape view_as expand_as "
    "reshape_as zeros ones full empty arange linspace scalar_tensor eye new_zeros new_ones "
    "new_full new_empty zeros_like ones_like full_like sum mean cumsum softmax dropout rsub "
    "pixel_shuffle pixel_unshuffle sym_size sym_numel __and__ __or__ floor_divide"
)
_CHEAP_FAMILIES = ("upsample_", "_upsample_", "adaptive_avg_pool", "reflection_pad", "replication_")
FACTORIES = words("zeros ones full empty")
_UNDEFINED_SOMEWHERE = words(
    "div true_divide pow log log2 log10 log1p logit sqrt rsqrt reciprocal acos asin acosh atanh"
)
_DIVISIONS = words("div floor_divide remainder fmod")


class Refused(BaseException):
    """Ends an arm that the example does not take. The model's own handlers do not catch it."""


class Unfaithful(BaseException):
    """A merge differs from eager, so the model is traced again. Its handlers do not catch this."""


@dataclass(eq=False)
class Arm:
    test: Any
    """Where the model takes this arm, as a sympy test."""
    state: Snapshot
    """From before the branch."""
    is_taken: bool
    """Whether the example takes it."""
    is_spoilt: bool = False
    own: set[int] = field(default_factory=set)
    """The storages that it has made, and so may change."""


def is_harmless(op: Any, args: Any, kwargs: Any) -> bool:
    """Whether an operator is cheap, and neither raises nor draws on account of the contents."""
    if not private.is_aten(op) or private.is_random(op, args, kwargs):
        return False
    name = operator_name(op)
    name = name if name.startswith("__") else name.removesuffix("_")
    if name in _DIVISIONS and not (type(args[1]) in (int, float) and args[1]):
        is_exact = name != "div" or "rounding_mode" in kwargs
        if is_exact and not (torch.is_tensor(args[0]) and args[0].is_floating_point()):
            return False
    is_cheap = torch.Tag.pointwise in op.tags or op.is_view or name in _CHEAP
    return (is_cheap or name.startswith(_CHEAP_FAMILIES)) and not reads_contents(op, (args, kwargs))


def is_smooth(op: Any, args: Any, known: Knowledge) -> bool:
    """False if an operator may give NaN, which `where` would pass on to the gradients."""
    name = operator_name(op).removesuffix("_")
    if name in ("div", "pow") and not torch.is_tensor(args[1]):
        formula = private.formula_of(args[1])
        return bool(formula.is_positive or (formula.is_integer and known.decide(formula > 0)))
    return name not in _UNDEFINED_SOMEWHERE


def is_legal(op: Any, given: Any, result: Any, known: Knowledge) -> bool:
    """Whether the shapes that an operator takes and gives are proved to be ones that it accepts."""
    needs_elements = operator_name(op).startswith(_CHEAP_FAMILIES)
    is_made = operator_name(op).removeprefix("new_") in FACTORIES
    tensors = tensors_in((given, result) if needs_elements else result if is_made else ())
    return all(
        known.decide(private.formula_of(n) >= int(needs_elements)) for n in symbolic_in(tensors)
    )


def may_divide_by_zero(node: fx.Node, known: Knowledge) -> bool:
    """For a step of arithmetic on sizes."""
    if (formula := private.divisor_of(node)) is None:
        return False
    while not formula.is_integer and len(formula.args) == 1:  # Such as a cast, or a root.
        formula = formula.args[0]
    return not (formula.is_positive or known.decide(sympy.Ne(formula, 0)))

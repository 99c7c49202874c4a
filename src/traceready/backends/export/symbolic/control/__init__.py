"""`cond`, `while_loop` and `scan` for the time of a prepared model's export.

torch's own functions send their arms through Dynamo, which reads less Python than export does, and
would give the sizes in them no help. These record an arm as export records the rest.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch

from traceready.backends.export.symbolic.control import private
from traceready.backends.export.symbolic.control.subgraphs import Subgraph, applied
from traceready.backends.export.symbolic.expressions import CURRENT
from traceready.backends.export.symbolic.private import formula_of, is_from_shapes
from traceready.backends.export.symbolic.recording import Recording
from traceready.backends.export.symbolic.state import Slot
from traceready.preparation.helpers import helper
from traceready.runtime import overridden

Function = Callable[..., Any]


@contextmanager
def operators_recorded() -> Iterator[None]:
    """Exchange torch's three functions. They do as before in any other thread."""

    def either(ours: Function, torchs: Function, *args: Any, **kwargs: Any) -> Any:
        recording = CURRENT.get()
        if not recording or not recording.recorder.is_active or kwargs:
            return torchs(*args, **kwargs)
        recording.spoil_arms()
        recording.has_operators = True
        return ours(recording, *args)

    with ExitStack() as stack:
        for home, ours in ((torch, _cond), (torch, _while_loop), (private.SCAN_HOME, _scan)):
            name = ours.__name__.removeprefix("_")
            stack.enter_context(
                overridden(home, **{name: partial(either, ours, getattr(home, name))})
            )
        yield


def _cond(
    recording: Recording, test: Any, then: Function, otherwise: Function, given: Any = ()
) -> Any:
    if isinstance(test, int | float):
        return (then if test else otherwise)(*given)
    yes, no = (Subgraph(recording, partial(arm, *given)) for arm in (then, otherwise))
    if stored := yes.stored | no.stored:
        return _cond_with_state(
            recording, test, [partial(then, *given), partial(otherwise, *given)], stored
        )
    if yes.structure != no.structure:
        raise TypeError(f"the arms of a branch give {yes.structure} and {no.structure}")
    results = list(yes.leaves)
    differing = []
    for at, (a, b) in enumerate(zip(yes.leaves, no.leaves, strict=True)):
        if type(a) is type(b) is torch.SymInt and is_from_shapes(formula := formula_of(a)):
            if formula == formula_of(b) and (size := recording.numbers.number(formula)) is not None:
                results[at] = size
                continue
        is_constant = type(a) is type(b) and isinstance(a, int | float | str) and a == b
        if torch.is_tensor(a) or not (a is b or is_constant):
            if (
                torch.is_tensor(a) != torch.is_tensor(b)
                or at not in yes.outputs.keys() & no.outputs
            ):
                kinds = f"{type(a).__name__} and {type(b).__name__}"
                raise TypeError(f"the arms of a branch give different values of {kinds}")
            differing.append(at)
    if differing:
        for arm in (yes, no):
            arm.keep(differing)
        ends = applied(recording, [yes, no], lambda arms, outer: private.cond(test, *arms, outer))
        for at, end in zip(differing, ends, strict=True):
            results[at] = end if torch.is_tensor(results[at]) else end.item()
    return private.unflatten(results, yes.structure)


def _cond_with_state(
    recording: Recording, test: Any, arms: list[Function], stored: dict[Slot, Any]
) -> Any:
    """What the arms store on modules becomes a further result."""
    for slot, value in stored.items():
        recording.state.require(slot, value)

    def with_state(arm: Function) -> Any:
        before = {slot: slot.value for slot in stored}
        result, after = arm(), []
        for slot, old in before.items():
            new = slot.value
            after.append(new.clone() if torch.is_tensor(new) else torch.full_like(old, new))
            slot.set(old)
        return result, after

    result, after = _cond(recording, test, *(partial(with_state, arm) for arm in arms))
    for slot, value in zip(stored, after, strict=True):
        if [*map(formula_of, value.shape)] != [*map(formula_of, slot.value.shape)]:
            raise TypeError(f"an arm gives `{slot.name}` another shape")
        slot.set(value)
    return result


def _while_loop(recording: Recording, test: Function, step: Function, state: Any) -> Any:
    first, structure = private.flatten(tuple(state))
    if not all(map(torch.is_tensor, first)):
        raise TypeError("a loop can carry only tensors")
    parts = [
        Subgraph(recording, lambda *flat, f=f: f(*private.unflatten(flat, structure)), first)
        for f in (test, step)
    ]
    parts[0].keep_one()
    ends = applied(
        recording, parts, lambda both, outer: private.while_loop(*both, tuple(first), outer)
    )
    return private.unflatten(ends, structure)


def _scan(recording: Recording, combine: Function, state: Any, rows: Any) -> Any:
    (first, carried), (columns, scanned) = private.flatten(state), private.flatten(rows)

    def step(*flat: Any) -> Any:
        given = flat[: len(first)], flat[len(first) :]
        return combine(*map(private.unflatten, given, (carried, scanned)))

    with private.unrecorded():
        row = [column.new_empty(column.shape[1:]) for column in columns]
    body = Subgraph(recording, step, [*first, *row])
    if not all(map(torch.is_tensor, body.leaves)):
        raise TypeError("a loop can carry and collect only tensors")

    def scanned_by(only: list[Any], outer: tuple[Any, ...]) -> Any:
        operands = first, columns, outer
        if not body.is_detached:
            return private.scan(*only, *operands)
        # So ONNX export traces no backward pass, which torch refuses in a forked process.
        leaves, structure = private.flatten(operands)
        detached = [leaf.detach() if torch.is_tensor(leaf) else leaf for leaf in leaves]
        ends = private.scan(*only, *private.unflatten(detached, structure))
        with recording.sizes.answered_by(None):
            return helper("_refusing_gradients")(list(ends), leaves)

    return private.unflatten(applied(recording, [body], scanned_by), body.structure)

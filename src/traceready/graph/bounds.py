"""Refuse the calls for which torch's kernels would read or write past the end of a tensor.

They trust the checks of `nn.LSTM`, which a trace leaves out, and which a packed sequence skips.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from traceready.graph.private import OperatorHook, ScriptGraph, operator_name, operators_kept_whole


def _check_packing(padded: torch.Tensor, lengths: torch.Tensor, batch_first: bool) -> None:
    steps, batch = padded.shape[1::-1] if batch_first else padded.shape[:2]
    if lengths.numel() != batch or (batch and lengths.max() > steps):
        raise RuntimeError(
            f"the lengths {lengths.tolist()} do not fit {batch} sequences of {steps}"
        )


def _check_lstm(x: torch.Tensor, *rest: Any) -> None:
    if isinstance(rest[0], torch.Tensor):  # The batch sizes of a packed sequence.
        batch, states, weights = int(rest[0][0]), rest[1], rest[2]
    else:
        batch, states, weights = x.shape[0 if rest[-1] else 1], rest[0], rest[1]
    if x.shape[-1] != weights[0].shape[1]:
        raise RuntimeError(f"an LSTM for {weights[0].shape[1]} features is given {x.shape[-1]}")
    for state in states:
        if state.shape[1] != batch:
            raise RuntimeError(f"an LSTM's state is for a batch of {state.shape[1]}, not {batch}")


_CHECKS: dict[str, Any] = {"_pack_padded_sequence": _check_packing, "lstm": _check_lstm}


def _check(name: str, args: Sequence[Any]) -> None:
    if name in _CHECKS:
        _CHECKS[name](*args)


class EagerInBounds(TorchFunctionMode):
    """While active, such a call from Python raises."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if not kwargs:
            _check(getattr(func, "__name__", ""), args)
        return func(*args, **(kwargs or {}))


def may_overrun(graph: ScriptGraph) -> bool:
    """Whether an inlined TorchScript graph has such an operator."""
    return any(graph.findNode(f"aten::{name}") is not None for name in _CHECKS)


@contextmanager
def script_in_bounds(is_needed: bool) -> Iterator[None]:
    """While active, such a call from TorchScript raises.

    With gradients on, the hook sees an LSTM only in pieces, and these check their own sizes.
    """
    if not is_needed:
        yield
        return
    refusals: list[RuntimeError] = []

    def hook(operator: Any, args: Any, _: Any) -> None:
        try:
            _check(operator_name(operator), args)
        except RuntimeError as error:
            refusals.append(error)
            raise

    try:
        with operators_kept_whole(), OperatorHook(hook):
            yield
    except RuntimeError as error:
        if refusals:  # The interpreter gives the line, but loses the text of a Python error.
            error.args = (f"{error}\nRuntimeError: {refusals[0]}",)
        raise

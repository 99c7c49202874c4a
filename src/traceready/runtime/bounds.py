"""Refuse the calls for which torch's kernels would read or write past the end of a tensor.

They trust the checks of `nn.LSTM`, which a trace leaves out, and which a packed sequence skips.
"""

from typing import Any

import torch

from traceready.runtime.modes import EagerMode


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


BOUNDS_CHECKS: dict[str, Any] = {"_pack_padded_sequence": _check_packing, "lstm": _check_lstm}
"""For each such operator, a function that takes its arguments and raises."""


class EagerInBounds(EagerMode):
    """While active, such a call from Python raises."""

    def handle(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        if not kwargs and (check := BOUNDS_CHECKS.get(getattr(func, "__name__", ""))):
            check(*args)
        return func(*args, **kwargs)

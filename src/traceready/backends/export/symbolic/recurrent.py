"""Fake results of LSTM, GRU and RNN layers. torch goes step by step, which fixes the length."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch

from traceready.backends.export.symbolic import private

aten = torch.ops.aten

OPERATORS = (aten.lstm.input, aten.gru.input, aten.rnn_tanh.input, aten.rnn_relu.input)

_KEPT = "traceready_recurrent"


def states_in(hidden: Any) -> list[torch.Tensor]:
    """An LSTM has two, and the other layers one."""
    return list(hidden) if isinstance(hidden, Sequence) else [hidden]


def is_plain(sequence: torch.Tensor) -> bool:
    """Under autocast, the dtype of the results depends on the kernel."""
    device = sequence.device.type
    return not (torch.amp.is_autocast_available(device) and torch.is_autocast_enabled(device))


def _results(
    torchs_way: Callable[[], Any],
    sequence: torch.Tensor,
    hidden: Any,
    weights: Sequence[torch.Tensor],
    has_biases: bool,
    layers: int,
    dropout: float,
    is_training: bool,
    is_bidirectional: bool,
    is_batch_first: bool,
) -> Any:
    if not is_plain(sequence):
        return torchs_way()
    states = states_in(hidden)
    steps = sequence.transpose(0, 1) if is_batch_first else sequence
    output = steps.new_empty(*steps.shape[:2], states[0].shape[2] * (1 + is_bidirectional))
    last = (state.new_empty(state.shape) for state in states)
    return output.transpose(0, 1) if is_batch_first else output, *last


def keep_lengths_free(fakes: Any) -> None:
    """For good: the ONNX exporter traces a program again, with the same maker of fake tensors."""
    if _KEPT not in vars(fakes):
        context = vars(fakes)[_KEPT] = private.shapes_by(fakes, dict.fromkeys(OPERATORS, _results))
        context.__enter__()


def kept_whole(op: Any, args: Any) -> AbstractContextManager[Any]:
    """Autograd would take such an operator apart before the fake tensors see it."""
    return private.below_autograd() if op in OPERATORS and is_plain(args[0]) else nullcontext()

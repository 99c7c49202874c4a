"""LSTM, GRU and RNN layers in a compiled graph, at any length.

torch takes them apart into steps, so that each length needs a graph, and loses their dropout on the
way. Here each layer is one opaque operator, which runs torch's own kernel.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from traceready.backends.compile import private
from traceready.backends.export.symbolic.recurrent import is_plain, states_in


def _kernel(
    name: str, tensors: Sequence[Tensor], has_biases: bool, is_bidirectional: bool, learns: bool
) -> Sequence[Tensor]:
    """One layer. `tensors` has the steps, the first states and the weights."""
    steps, *rest = tensors
    hidden, weights = (rest[:2], rest[2:]) if name == "lstm" else (rest[0], rest[1:])
    options = has_biases, 1, 0.0, learns, is_bidirectional, False
    results: Sequence[Tensor] = getattr(torch, name)(steps, hidden, weights, *options)
    return results


@torch.library.custom_op("traceready::recurrent", mutates_args=())
def _layer(
    name: str, tensors: list[Tensor], has_biases: bool, is_bidirectional: bool
) -> list[Tensor]:
    return _owned(_kernel(name, tensors, has_biases, is_bidirectional, learns=False))


@torch.library.custom_op("traceready::recurrent_backward", mutates_args=())
def _slopes(
    name: str, tensors: list[Tensor], has_biases: bool, is_bidirectional: bool, given: list[Tensor]
) -> list[Tensor]:
    """Runs the layer again, since what a kernel keeps for this has no shape that one could tell."""
    with private.autograd_resumed():
        leaves = [tensor.detach().requires_grad_() for tensor in tensors]
        results = _kernel(name, leaves, has_biases, is_bidirectional, learns=True)
        slopes = torch.autograd.grad(results, leaves, given)
    return _owned(slopes)


def _owned(tensors: Sequence[Tensor]) -> list[Tensor]:
    """An operator must return tensors that share no memory, in the layout that it has declared."""
    return [tensor.clone(memory_format=torch.contiguous_format) for tensor in tensors]


@_layer.register_fake
def _(name: str, tensors: list[Tensor], has_biases: bool, is_bidirectional: bool) -> list[Tensor]:
    steps, *states = tensors[: 3 if name == "lstm" else 2]
    output = steps.new_empty(*steps.shape[:2], states[0].shape[2] * (1 + is_bidirectional))
    return [output, *(state.new_empty(state.shape) for state in states)]


@_slopes.register_fake
def _(name: str, tensors: list[Tensor], *rest: Any) -> list[Tensor]:
    return [tensor.new_empty(tensor.shape) for tensor in tensors]


def _remember(ctx: Any, inputs: Any, output: Any) -> None:
    ctx.name, tensors, *ctx.options = inputs
    ctx.save_for_backward(*tensors)


def _backward(ctx: Any, given: list[Tensor]) -> Any:
    return None, _slopes(ctx.name, list(ctx.saved_tensors), *ctx.options, given), None, None


_layer.register_autograd(_backward, setup_context=_remember)


def _layers(
    name: str,
    sequence: Tensor,
    hidden: Any,
    weights: Sequence[Tensor],
    has_biases: bool,
    count: int,
    dropout: float,
    is_training: bool,
    is_bidirectional: bool,
    is_batch_first: bool,
) -> tuple[Tensor, ...]:
    layer = _layer if is_plain(sequence) else partial(_kernel, learns=is_training)
    steps, last = sequence.transpose(0, 1) if is_batch_first else sequence, list[Any]()
    ways, each = 1 + is_bidirectional, len(weights) // count
    for at in range(count):
        steps = F.dropout(steps, dropout) if at and is_training and dropout else steps
        first = [state[at * ways : (at + 1) * ways] for state in states_in(hidden)]
        tensors = [steps, *first, *weights[at * each : (at + 1) * each]]
        steps, *states = layer(name, tensors, has_biases, is_bidirectional)
        last.append(states)
    output = steps.transpose(0, 1) if is_batch_first else steps
    return output, *map(torch.cat, zip(*last, strict=True))


def _stand_in(function: Callable[..., Any]) -> Callable[..., Any]:
    """A backend that runs the graph as it is gets just what eager does."""

    def recurrent(*args: Any, **kwargs: Any) -> Any:
        if len(args) == 9 and private.is_fake(args[0]):
            if isinstance(args[3], bool):
                return _layers(function.__name__, *args)
            count, dropout, is_training = args[5:8]
            if count > 1 and dropout and is_training:
                raise NotImplementedError("torch would lose the dropout on a packed sequence")
        return function(*args, **kwargs)

    recurrent.__name__ = recurrent.__qualname__ = function.__name__
    return recurrent


STAND_INS = {one: _stand_in(one) for one in (torch.lstm, torch.gru, torch.rnn_tanh, torch.rnn_relu)}

"""The helpers that stand for packed sequences in a graph form. They work on the padded batch.

They are copied into a user's file as those of `functions.py` are, and the same holds for their
names and docstrings.
"""

from typing import Any

import torch


def _padded(
    input: torch.Tensor, lengths: Any, batch_first: bool = False, enforce_sorted: bool = True
) -> Any:
    """What a graph has for `pack_padded_sequence`: the padded batch, and the lengths."""
    steps = input.transpose(0, 1) if batch_first else input
    lengths = torch.as_tensor(lengths).to(steps.device, torch.long).reshape(steps.shape[1])
    is_valid = ((lengths >= 1) & (lengths <= steps.shape[0])).all()
    if enforce_sorted:
        is_valid = is_valid & (torch.cat([lengths[:1], lengths])[:-1] >= lengths).all()
    torch._assert_async(is_valid, "a length is out of range, or out of order")
    return {"padded steps": steps, "lengths": lengths}


def _run_direction(layer: Any, weights: Any, steps: Any, lengths: Any, states: Any) -> Any:
    """One direction of one recurrent layer: each step's output, and the states at each length."""
    is_over = (torch.arange(steps.shape[0], device=steps.device)[:, None] >= lengths)[:, :, None]
    steps = steps.masked_fill(is_over, 0)
    options = layer.bias, 1, 0.0, layer.training, False, False
    cells: list[torch.Tensor] = []
    if layer.mode == "LSTM":
        # One more feature shuts the input gate and opens the forget gate, which keeps the cell.
        gates = torch.arange(4 * layer.hidden_size, device=steps.device) // layer.hidden_size
        push = ((gates == 1).to(weights[0]) - (gates == 0).to(weights[0])) * 1e4
        weights = [torch.cat([weights[0], push[:, None]], 1), *weights[1:]]
        steps = torch.cat([steps, is_over.to(steps)], 2)
        outputs, _, *cells = torch.lstm(steps, states, weights, *options)
    else:
        outputs = getattr(torch, layer.mode.lower())(steps, states[0], weights, *options)[0]
    last = outputs.gather(0, (lengths - 1)[None, :, None].expand(1, -1, outputs.shape[2]))
    return outputs, [last, *cells]


def _run_padded(layer: Any, input: Any, *rest: Any, **named: Any) -> Any:
    """`layer(input, ...)`, where the input may be from `_padded`."""
    if not isinstance(input, dict) or "padded steps" not in input:
        return layer(input, *rest, **named)
    steps, lengths = input["padded steps"], input["lengths"]
    is_plain = type(layer) in (torch.nn.LSTM, torch.nn.GRU, torch.nn.RNN)
    if not is_plain or layer._forward_pre_hooks or layer._forward_hooks:
        pack = torch.nn.utils.rnn.pack_padded_sequence
        return layer(pack(steps, lengths.cpu(), enforce_sorted=False), *rest, **named)
    hx = rest[0] if rest else named.get("hx")
    ways, is_lstm = 1 + layer.bidirectional, layer.mode == "LSTM"
    widths = [layer.proj_size or layer.hidden_size, layer.hidden_size][: 1 + is_lstm]
    if hx is None:
        first = [steps.new_zeros(layer.num_layers * ways, steps.shape[1], n) for n in widths]
    else:
        first = list(hx) if is_lstm else [hx]
        layer.check_forward_args(steps.transpose(0, 1) if layer.batch_first else steps, hx, None)
    places = torch.arange(steps.shape[0], device=steps.device)[:, None]
    back = torch.where(places < lengths, lengths - 1 - places, places)[:, :, None]
    last, outputs = [], []
    for at, weights in enumerate(layer.all_weights):
        states = [state[at : at + 1] for state in first]
        given = steps.gather(0, back.expand_as(steps)) if at % ways else steps
        output, states = _run_direction(layer, weights, given, lengths, states)
        outputs.append(output.gather(0, back.expand_as(output)) if at % ways else output)
        last.append(states)
        if len(outputs) == ways:
            steps, outputs = torch.cat(outputs, 2), []
            if layer.training and at + 1 < layer.num_layers * ways:
                steps = torch.nn.functional.dropout(steps, layer.dropout)
    ends = tuple(torch.cat(column) for column in zip(*last))  # noqa: B905
    return {"padded steps": steps, "lengths": lengths}, ends if is_lstm else ends[0]


def _unpadded(
    sequence: Any, batch_first: bool = False, padding_value: float = 0.0, total_length: Any = None
) -> Any:
    """`pad_packed_sequence`, where the sequence may be from `_padded`."""
    if not isinstance(sequence, dict):
        pad = torch.nn.utils.rnn.pad_packed_sequence
        return pad(sequence, batch_first, padding_value, total_length)
    steps, lengths = sequence["padded steps"], sequence["lengths"]
    if total_length is None:
        total_length = lengths.max().item()
        torch._check(total_length >= 1)
    else:
        torch._assert_async((lengths <= total_length).all(), "a length is above the total length")
    places = torch.arange(total_length, device=steps.device)
    steps = steps.index_select(0, torch.where(places < lengths.max(), places, 0))
    is_over = places[:, None] >= lengths
    steps = steps.masked_fill(is_over[(..., *[None] * (steps.dim() - 2))], padding_value)
    if batch_first:
        steps = steps.transpose(0, 1).clone(memory_format=torch.contiguous_format)
    return steps, lengths.to("cpu", copy=True)

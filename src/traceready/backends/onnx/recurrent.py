"""`nn.RNN` as ONNX's own operator. The exporter knows only LSTM and GRU, and unrolls this one."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from onnxscript import opset18

op: Any = opset18


def _translation(activation: str) -> Callable[..., Any]:
    def rnn(
        input: Any,
        hx: Any,
        params: Sequence[Any],
        has_biases: bool,
        num_layers: int,
        dropout: float,
        train: bool,
        bidirectional: bool,
        batch_first: bool,
    ) -> tuple[Any, Any]:
        ways, each = 1 + bidirectional, 4 if has_biases else 2
        steps, last = op.Transpose(input, perm=[1, 0, 2]) if batch_first else input, list[Any]()
        for layer in range(num_layers):
            own = params[layer * ways * each : (layer + 1) * ways * each]
            stacks = [_stacked(own[kind::each]) for kind in range(each)]
            if layer and train and dropout:
                steps = op.Dropout(steps, dropout, True)[0]
            steps, state = op.RNN(
                steps,
                *stacks[:2],
                op.Concat(*stacks[2:], axis=1) if has_biases else None,
                None,
                op.Slice(hx, [layer * ways], [(layer + 1) * ways], [0]),
                activations=[activation] * ways,
                direction="bidirectional" if bidirectional else "forward",
                hidden_size=hx.shape[2],
            )
            # A 0 keeps the size of that axis.
            steps = op.Reshape(op.Transpose(steps, perm=[0, 2, 1, 3]), [0, 0, ways * hx.shape[2]])
            last.append(state)
        output = op.Transpose(steps, perm=[1, 0, 2]) if batch_first else steps
        return output, op.Concat(*last, axis=0)

    return rnn


def _stacked(tensors: Sequence[Any]) -> Any:
    return op.Concat(*(op.Unsqueeze(tensor, [0]) for tensor in tensors), axis=0)


TRANSLATIONS: dict[Any, Callable[..., Any]] = {
    torch.ops.aten.rnn_tanh.input: _translation("Tanh"),
    torch.ops.aten.rnn_relu.input: _translation("Relu"),
}

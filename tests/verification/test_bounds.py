"""No replay lets torch run past the end of a tensor, which would abort the process."""

import pytest
import torch
from marks import for_targets
from stock import stock_graph
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence

from traceready import prepare, verify
from traceready.runtime import Call, capture_graph
from traceready.verification import derive_inputs


class Packed(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(2, 5)

    def forward(self, x, lengths):
        return self.lstm(pack_padded_sequence(x, lengths.tolist()))[1][0]


class FreshState(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(4, 64, batch_first=True)

    def forward(self, x):
        state = torch.zeros((1, len(x), 64))
        return self.lstm(x, (state, state))[0]


def packed_example():
    return Call.of(Packed(), (torch.randn(6, 3, 2), torch.tensor([6, 6, 6])))


def test_derived_inputs_fit_the_lengths_and_the_weights():
    calls = [probe.call.args for probe in derive_inputs(Packed(), packed_example()).inputs]
    assert len({x.shape for x, _ in calls}) > 1
    for x, lengths in calls:
        assert x.shape[1:] == (len(lengths), 2) and lengths.max() <= len(x)


@pytest.mark.torchscript
@pytest.mark.parametrize("shape", [(4, 3, 2), (6, 2, 2)])
def test_a_trace_refuses_lengths_that_no_longer_fit(shape):
    graph = capture_graph(Packed(), "trace", packed_example())
    with pytest.raises(RuntimeError, match=r"the lengths \[6, 6, 6\] do not fit"):
        graph(torch.randn(shape), torch.tensor([2] * shape[1]))


@pytest.mark.torchscript
@pytest.mark.parametrize("batch", [1, 2])
@pytest.mark.parametrize("gradients", [False, True])
def test_a_frozen_lstm_state_is_a_verdict(batch, gradients):
    model, x = FreshState(), torch.randn(batch, 3, 4)
    traced, more = torch.jit.trace(model, x), [(torch.randn(600, 3, 4),)]
    result = verify(model, traced, (x,), inputs=more, gradients=gradients)["trace"]
    assert result.verdict == "static"
    assert f"state is for a batch of {batch}" in str(result)


@for_targets("fx", "trace")
def test_the_prepared_model_traces_for_any_batch(target):
    model, x = FreshState(), torch.randn(2, 3, 4)
    assert verify(model, stock_graph(target, prepare(model, (x,)), x), (x,)).ok

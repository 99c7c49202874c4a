"""Several real calls show which axes vary, which are tied, and which integers are valid."""

import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader

from traceready import TracereadyError, capture, verify
from traceready.runtime import Call
from traceready.verification import derive_inputs


class LastToken(nn.Module):
    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(50, 4)

    def forward(self, ids, lengths):
        return self.table(ids.gather(1, lengths[:, None] - 1))


def batch(count, length):
    return torch.randint(50, (count, length)), torch.linspace(length, 1, count).long()


def test_a_data_loader_stands_in_for_the_example():
    model = LastToken().eval()
    loader = DataLoader([batch(1, 4), batch(3, 9), batch(2, 6)], batch_size=None)
    graph = capture(model, inputs=loader).module()
    for other in batch(5, 30), batch(1, 2):
        torch.testing.assert_close(graph(*other), model(*other))


def test_lengths_follow_the_axis_that_they_followed_in_the_calls():
    model = LastToken().eval()
    example, other = (Call.of(model, args) for args in (batch(3, 12), batch(2, 7)))
    calls = [probe.call for probe in derive_inputs(model, example, extra=[other]).inputs]
    lengths = {call.args[0].shape[1] for call in calls}
    assert min(lengths) < 12 < max(lengths) and len(lengths) > 3
    assert all(call.args[1].max() == call.args[0].shape[1] for call in calls)


def test_one_batch_is_no_list_of_calls():
    with pytest.raises(TracereadyError, match="inputs must be a list of calls"):
        verify(LastToken(), inputs={"ids": batch(2, 3)[0]})

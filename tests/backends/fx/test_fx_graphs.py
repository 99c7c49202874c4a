"""What an FX graph guards, and what it needs once it is saved."""

import pickle

import pytest
import torch
from small_models import Options, options_call
from torch import nn

from traceready.runtime import Call, capture_graph


def test_fx_guards_the_arguments_that_it_made_concrete():
    model = Options()
    call = options_call(model, 2)
    graph = capture_graph(model, "fx", call).program
    with pytest.raises(AssertionError, match="valid only while `double` is True"):
        graph(*call.args, bias=call.kwargs["bias"], double=False)


def test_an_fx_graph_is_saved_without_traceready_and_keeps_the_checkpoint_keys():
    class Tables(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("saved", torch.ones(4))
            self.register_buffer("unsaved", torch.ones(4), persistent=False)
            self.plain = torch.ones(4)

        def forward(self, x):
            return x + self.saved + self.unsaved + self.plain

    graph = capture_graph(Tables(), "fx", Call.of(Tables(), torch.zeros(4)))
    assert list(graph.program.state_dict()) == list(graph.copy().program.state_dict()) == ["saved"]
    assert b"traceready" not in pickle.dumps(graph.program)

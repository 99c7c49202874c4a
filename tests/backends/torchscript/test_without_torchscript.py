"""On a torch that has removed TorchScript, its targets say so."""

import pytest
import torch
from torch import nn

from traceready import TracereadyError
from traceready.runtime import Call, capture_graph, unavailable

pytest.importorskip("traceready.backends.torchscript")


@pytest.mark.parametrize("target", ["trace", "script"])
def test_the_reason_names_what_torch_lacks(monkeypatch, target):
    monkeypatch.delattr(torch.jit, target, raising=False)
    assert unavailable(target) == f"torch {torch.__version__} has no torch.jit.{target}"
    with pytest.raises(TracereadyError, match=f"cannot capture for {target}"):
        capture_graph(nn.ReLU(), target, Call.of(nn.ReLU(), torch.ones(3)))

"""Each private TorchScript API still does what traceready relies on."""

import pytest
import torch
from torch import nn

private = pytest.importorskip("traceready.backends.torchscript.private")
pytestmark = pytest.mark.torchscript


def test_script_graphs():
    model, x = nn.Sequential(nn.ReLU()), torch.tensor([-1.0, 1.0])
    traced = torch.jit.trace(model, x)
    assert private.is_traced(traced)
    assert not private.is_traced(torch.jit.script(model))
    assert private.script_parameters(traced) == ["input"]
    graph = traced.graph.copy()
    private.inline_script_calls(graph)
    private.clean_script_graph(graph)
    assert [node.kind() for node in graph.nodes()] == ["aten::relu"]
    graph.registerOutput(list(graph.inputs())[1])
    with private.script_as_written():
        outputs = private.run_script_graph(graph, traced, x)
    assert [output.tolist() for output in outputs] == [[0, 1], [-1, 1]]

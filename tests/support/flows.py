"""Small models whose `forward` is given as text, for the tests of branches and loops."""

import textwrap

import torch
from grading import load

import traceready

_HEAD = """\
import numpy as np
import torch
import torch.nn.functional as F
from torch import nn


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.a, self.b = nn.Linear(4, 4), nn.Linear(4, 4)
        self.layers = nn.ModuleList(nn.Linear(4, 4) for _ in range(3))
        self.cell = nn.LSTMCell(4, 4)
        self.drop = nn.Dropout(0.5)
        self.rectify = nn.ReLU(True)
        self.limit = 6

    def heads(self, x):
        return x.view(*x.shape[:2], 2, 2)

    def forward(self, x):
"""
SIZES = {0: torch.export.Dim.AUTO, 1: torch.export.Dim.AUTO}


def source_of(body):
    return _HEAD + textwrap.indent(textwrap.dedent(body).strip() + "\n", " " * 8)


def inputs():
    """Batches of sequences, with values that are small and large, and of either sign."""
    generator = torch.Generator().manual_seed(0)
    kinds = [(2, 5, 1, 0), (3, 7, 0.01, 0), (2, 3, 9, 0), (4, 2, 1, 3), (3, 9, 1, -3), (2, 6, 3, 0)]
    return [(torch.randn(b, n, 4, generator=generator) * s + m,) for b, n, s, m in kinds]


def built(source):
    torch.manual_seed(0)
    return load(source).Model().eval()


def fixed(source):
    return traceready.rewrite(source, targets="export,onnx,compile", unsafe_fixes=True).code


def exported(model):
    return torch.export.export(model, inputs()[0], dynamic_shapes=(SIZES,))


def operators_in(program):
    """The names of the control-flow operators in a graph, at any depth."""
    graphs = (part.graph for part in program.graph_module.modules())
    names = {getattr(node.target, "__name__", "") for graph in graphs for node in graph.nodes}
    return names & {"cond", "scan", "while_loop"}


def assert_same(run, original, arguments=None):
    for given in arguments or inputs():
        with torch.no_grad():
            torch.testing.assert_close(run(*given), original(*given), rtol=1e-4, atol=1e-4)


def gradients(model, given):
    """Those of the input and of each parameter, by name. An unused parameter has zeros."""
    x = given[0].clone().requires_grad_()
    tensors = {"x": x, **dict(model.named_parameters())}
    result = model(x).square().mean()
    found = torch.autograd.grad(result, [*tensors.values()], materialize_grads=True)
    return dict(zip(tensors, found, strict=True))

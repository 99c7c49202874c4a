"""Where a fix chooses an arm for FX, eager keeps both, and the graph refuses the other."""

import pytest
import torch
from grading import load
from torch import fx

from traceready import prepare, rewrite

SOURCE = """
from torch import nn


class Step(nn.Module):
    def forward(self, x, reverse=False, squash=True):
        x = x.tanh() if squash else x
        return x + 1 if not reverse else x - 1


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.step = Step()

    def forward(self, x, reverse=False):
        if x.numel() == 0:
            return x.new_ones((1,))
        y = self.step(x, reverse)
        return -y if reverse else y
"""
X, EMPTY = torch.randn(2, 3), torch.ones(0, 3)


@pytest.fixture(scope="module")
def models():
    return load(SOURCE).Model(), load(rewrite(SOURCE, targets="fx").code).Model()


def test_only_flags_that_reach_fx_as_proxies_are_reported():
    lines = [f.line for f in rewrite(SOURCE).findings if f.rule == "flag-argument"]
    assert lines == [8, 20]


@pytest.mark.parametrize("args", [(X,), (X, True), (X, 1), (X, None), (EMPTY,)])
def test_eager_keeps_each_arm(models, args):
    original, fixed = models
    assert torch.equal(fixed(*args), original(*args))


def test_the_graph_refuses_the_other_arms(models):
    original, fixed = models
    graph = fx.symbolic_trace(fixed)
    graph.graph.eliminate_dead_code()
    graph.recompile()
    assert torch.equal(graph(X), original(X))
    with pytest.raises(AssertionError, match="only for reverse=False"):
        graph(X, True)
    with pytest.raises(AssertionError, match="for an empty x"):
        graph(EMPTY)


def test_the_other_value_can_still_be_captured(models):
    original, fixed = models
    concrete = fx.symbolic_trace(fixed, concrete_args={"reverse": True})
    for graph in (concrete, fx.symbolic_trace(prepare(original, (X, True), check=()))):
        assert torch.equal(graph(X, True), original(X, True))

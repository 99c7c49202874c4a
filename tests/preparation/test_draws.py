"""A prepared model does not let a tracer freeze a number from `random` or numpy."""

import random

import numpy
import pytest
import torch
from marks import for_targets
from stock import stock_graph
from torch import nn

from traceready import prepare

X = torch.ones(2, 4)


class Repeats(nn.Linear):
    def __init__(self, count):
        super().__init__(4, 4)
        self.count = count

    def forward(self, x):
        for _ in range(self.count(self)):
            x = super().forward(x)
        return x + 1


@for_targets("trace", "export")
@pytest.mark.parametrize(
    "count", [lambda _: random.randint(0, 3), lambda _: numpy.random.randint(3)]
)
def test_a_draw_that_matters_is_refused(target, count):
    model = Repeats(count).eval()
    with pytest.raises(RuntimeError, match="would freeze"):
        stock_graph(target, prepare(model, (X,), check=()), X)


def test_the_rule_can_be_ignored():
    model = Repeats(lambda _: random.randint(0, 3)).eval()
    graph = stock_graph("export", prepare(model, (X,), check=(), ignore="python-random"), X)
    assert torch.equal(graph(X), graph(X))


@for_targets("trace", "export")
@pytest.mark.parametrize("training", [False, True])
def test_a_draw_that_only_training_uses_is_not(target, training):
    model = Repeats(lambda self: 1 + (random.random() < 0.5 and self.training)).train(training)
    ready = prepare(model, (X,), check=()).eval()
    assert torch.equal(stock_graph(target, ready, X)(X), model.eval()(X))

"""A model that changes at some size, however large: graphs are right there, or they raise."""

import random

import pytest
import torch
from grading import load, present
from stock import only_output, stock_graph

from traceready import capture, prepare, verify

pytestmark = pytest.mark.sampled

SOURCE = """
import math
import torch
from torch import nn


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.gain = nn.Parameter(torch.tensor(1.5))
        self.limit = {limit}

    def forward(self, x):
        x = x * self.gain
        {body}
"""
BODIES = {
    "branch": "return x.cos() if x.shape[{axis}] > self.limit else x.sin()",
    "branch on a derived size": """n = int(torch.cat([x, x], {axis}).size({axis}))
        if n // 2 <= {limit}:
            return x.sin()
        return x.cos()""",
    "chunk loop": """starts = range(0, x.size({axis}), self.limit)
        rows = x.transpose(0, {axis})
        return torch.cat([rows[i : i + self.limit].cumsum(0) for i in starts])""",
    "counted loop": """rows, parts = x.transpose(0, {axis}), []
        for i in range(math.ceil(len(rows) / self.limit)):
            parts.append(rows[i * self.limit : (i + 1) * self.limit].cumsum(0))
        return torch.cat(parts)""",
    "split": "return torch.cat([p.cumsum({axis}) for p in x.split(self.limit, {axis})], {axis})",
}


def cases():
    chance = random.Random(0)
    for name in BODIES:
        for limit in (chance.choice([1, 1, 2]), round(5000 ** chance.uniform(0.5, 1))):
            yield pytest.param(name, limit, chance.randrange(3), id=f"{name} at {limit}")


def built(name, limit, axis):
    body = BODIES[name].format(axis=axis, limit=limit)
    model = load(SOURCE.format(body=body, limit=limit)).Model().eval()
    twice = 2 * (3 + axis)  # A stock ONNX split keeps the number of parts and stretches them.
    sizes = {1, max(limit - 1, 1), limit, limit + 1, 2 * limit + 7, twice}
    around = [torch.randn([n if i == axis else 3 + i for i in range(3)]) for n in sorted(sizes)]
    return model, torch.randn(3, 4, 5), around


def is_wrong(graph, model, x):
    try:
        got = only_output(graph(x))
    except Exception:  # Raising is allowed.
        return False
    want = model(x)
    return got.shape != want.shape or not torch.allclose(got, want, atol=1e-3)


@pytest.mark.parametrize(("name", "limit", "axis"), list(cases()))
def test_our_graphs_are_right_or_raise(name, limit, axis):
    model, x, around = built(name, limit, axis)
    ready = prepare(model, (x,))
    graphs = {f"prepared {t}": stock_graph(t, ready, x) for t in present("trace", "export")}
    for target in present("fx", "trace", "export", "onnx"):
        program = capture(model, (x,), target)
        graphs[target] = program.module() if target == "export" else program
    for label, graph in graphs.items():
        torch.testing.assert_close(only_output(graph(x)), model(x))
        assert [tuple(y.shape) for y in around if is_wrong(graph, model, y)] == [], label


@pytest.mark.parametrize(("name", "limit", "axis"), list(cases()))
def test_verify_flags_each_stock_graph_that_is_wrong(name, limit, axis):
    model, x, around = built(name, limit, axis)
    targets = present("trace", "export", "onnx")
    verdicts = verify(model, (x,), targets=targets, placement=False, locate=False).verdicts
    for target in targets:
        graph = stock_graph(target, model, x)
        if any(is_wrong(graph, model, y) for y in around):
            assert verdicts[target] == "wrong", target
        else:
            assert verdicts[target] in ("ok", "static"), target

"""`nn.LSTM`, `nn.GRU` and `nn.RNN` keep a dynamic length."""

import copy
import io
from functools import partial

import pytest
import torch
from torch import nn
from torch.export import Dim
from torch.testing import assert_close
from torch.utils._pytree import tree_leaves

from traceready import capture, prepare

pytestmark = pytest.mark.sampled

DEEP = {"num_layers": 2, "bidirectional": True}
LAYERS = {
    "lstm": partial(nn.LSTM, batch_first=True, **DEEP),
    "gru": partial(nn.GRU, bias=False),
    "tanh": partial(nn.RNN, batch_first=True, **DEEP),
    "relu": partial(nn.RNN, nonlinearity="relu", bias=False),
    "projected": partial(nn.LSTM, proj_size=2, **DEEP),
}
AXES = ({0: Dim.AUTO, 1: Dim.AUTO},)
SHAPES = ((2, 5, 3), (4, 9, 3), (1, 1, 3), (7, 2, 3))


class Model(nn.Module):
    def __init__(self, layer):
        super().__init__()
        self.fc, self.layer = nn.Linear(3, 3), layer(3, 4)

    def forward(self, x):
        _, first = self.layer(x)
        y, last = self.layer(self.fc(x), first)
        return y.reshape(y.shape[0], -1) / y.shape[1], last


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.manual_seed(0)
    yield
    torch.compiler.reset()


def ready_pair(layer):
    model = Model(layer).eval()
    return model, prepare(model, (torch.randn(SHAPES[0]),), check=())


def exported(ready):
    return torch.export.export(ready, (torch.randn(SHAPES[0]),), dynamic_shapes=AXES)


def assert_right(run, model):
    for x in map(torch.randn, SHAPES):
        assert_close(tree_leaves(run(x)), tree_leaves(model(x)))


def slopes(run, model, x):
    loss = sum(leaf.sin().sum() for leaf in tree_leaves(run(x)))
    return torch.autograd.grad(loss, [x, *model.parameters()])


@pytest.mark.parametrize("kind", LAYERS)
def test_export_keeps_the_operator_and_any_length(kind):
    model, ready = ready_pair(LAYERS[kind])
    program = exported(ready)
    assert len(program.graph.nodes) < 50
    assert_right(graph := program.module(), model)
    x = torch.randn(3, 4, 3, requires_grad=True)
    assert_close(slopes(graph, graph, x)[0], slopes(model, model, x)[0])


def test_a_program_is_copied_and_saved_and_never_wrong_once_taken_apart():
    model, ready = ready_pair(LAYERS["gru"])
    program, file = exported(ready), io.BytesIO()
    assert_right(copy.deepcopy(program).module(), model)
    torch.export.save(program, file)
    assert_right(torch.export.load(file).module(), model)
    unrolled = program.run_decompositions().module()
    with pytest.raises((AssertionError, RuntimeError)):
        unrolled(torch.randn(4, 5, 3))


def test_stock_onnx_export_takes_any_length():
    model, ready = ready_pair(LAYERS["gru"])
    assert_right(torch.onnx.export(exported(ready), verbose=False), model)


@pytest.mark.parametrize(
    ("kind", "target"), [("lstm", "export"), ("lstm", "onnx"), ("tanh", "onnx"), ("relu", "onnx")]
)
def test_capture_takes_any_length(kind, target):
    model = Model(LAYERS[kind]).eval()
    program = capture(model, (torch.randn(SHAPES[0]),), target)
    assert_right(program if target == "onnx" else program.module(), model)


@pytest.mark.parametrize(
    ("kind", "backend"), [("lstm", "eager"), *((kind, "aot_eager") for kind in LAYERS)]
)
def test_one_compiled_graph_takes_any_length(kind, backend):
    model, ready = ready_pair(LAYERS[kind])
    run = torch.compile(ready, fullgraph=True, backend=backend, dynamic=True)
    with torch._dynamo.config.patch(recompile_limit=1):
        for shape in ((5, 6, 3), (7, 2, 3), (2, 9, 3)):
            x = torch.randn(shape, requires_grad=True)
            assert_close(run(x), model(x))
            assert_close(slopes(run, ready, x), slopes(model, model, x), atol=1e-4, rtol=1e-4)
    assert not torch._dynamo.config.allow_rnn


@pytest.mark.parametrize("is_mixed", [False, True])
def test_a_compiled_layer_keeps_its_dropout(is_mixed):
    model, ready = ready_pair(partial(nn.GRU, num_layers=2, dropout=1.0))
    run, x = torch.compile(ready.train(), fullgraph=True, backend="aot_eager"), torch.randn(3, 2, 3)
    with torch.autocast("cpu", enabled=is_mixed):
        got, want, without = run(x), model.train()(x), model.eval()(x)
    assert_close(got, want, atol=0.02, rtol=0)
    assert not torch.allclose(got[0], without[0], atol=0.02)


def test_a_layer_stays_a_graph_break_where_those_are_allowed():
    (model, ready), targets = ready_pair(LAYERS["gru"]), []

    def record(graph, inputs):
        targets.extend(str(node.target) for node in graph.graph.nodes)
        return graph

    assert_right(torch.compile(ready, backend=record), model)
    assert not any("gru" in target for target in targets)

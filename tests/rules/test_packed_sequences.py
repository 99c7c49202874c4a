"""A packed sequence becomes a padded batch in a graph."""

import textwrap

import pytest
import torch
from grading import load
from torch import nn
from torch.export import Dim
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence
from torch.testing import assert_close
from torch.utils._pytree import tree_leaves

from traceready import prepare, rewrite
from traceready.helpers import sequences

pytestmark = pytest.mark.sampled

SOURCE = """
import torch
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence as pack, pad_packed_sequence as pad


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.rnn = nn.LSTM(4, 2, 2, batch_first=True, bidirectional=True)
        self.more = nn.ModuleList([nn.GRU(4, 4), nn.GRU(4, 4)])
        self.fc = nn.Linear(4, 3)

    def forward(self, x, n):
{}
"""
FIXED = {
    "last state": """
        _, (h, c) = self.rnn(pack(x, n.cpu(), True, False))
        return h, c""",
    "up to the longest": """
        x = pack(x, lengths=n.tolist(), batch_first=True, enforce_sorted=False)
        x, state = self.rnn(x)
        x, n = pad(x, batch_first=True)
        return self.fc(x), n, state""",
    "only if asked": """
        total = x.shape[1]
        if n is not None:
            x = pack(x, n, True, False)
        for layer in self.more:
            x = layer(x)[0]
        if n is not None:
            x = pad(x, True, -1.0, total_length=total)[0]
        return self.fc(x)""",
}
LEFT = [
    "return self.rnn(p)",
    "return self.rnn(p)[0]",
    "return p.data",
    "y, _ = self.rnn(p)\nreturn y.batch_sizes",
    "self.last = p\nreturn x",
    "y, _ = self.rnn(p)\nif self.training:\n    y = pad(y)[0]\nreturn y",
    "return [self.fc(part) for part in p]",
]


def source_of(body):
    return SOURCE.format(textwrap.indent(textwrap.dedent(body).strip(), " " * 8))


def batch(*lengths, steps):
    x, n = torch.randn(len(lengths), steps, 4), torch.tensor(lengths)
    return x.masked_fill(torch.arange(steps)[:, None] >= n[:, None, None], torch.nan), n


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.manual_seed(0)
    yield
    torch.compiler.reset()


@pytest.mark.parametrize("is_given", [False, True])
@pytest.mark.parametrize(
    ("kind", "options"),
    [
        (nn.LSTM, {"num_layers": 2, "bidirectional": True, "batch_first": True}),
        (nn.LSTM, {"proj_size": 2, "bias": False, "num_layers": 2}),
        (nn.GRU, {"num_layers": 3, "bidirectional": True}),
        (nn.RNN, {"nonlinearity": "relu"}),
    ],
)
def test_the_helpers_give_torchs_results_and_gradients(kind, options, is_given):
    layer, (x, n) = kind(4, 3, **options), batch(2, 5, 1, 4, steps=7)
    x.requires_grad_()
    state = layer(pack_padded_sequence(x.detach(), n, True, False))[1] if is_given else None

    def outcome(pack, run, pad):
        y, last = run(pack(x, n, True, False), state)
        results = tree_leaves((pad(y, True), pad(y, False, 2.0, 9), last))
        loss = sum(result.sin().sum() for result in results)
        return results, torch.autograd.grad(loss, [x, *layer.parameters()], retain_graph=True)

    def run(*args):
        return sequences._run_padded(layer, *args)

    want = outcome(pack_padded_sequence, layer, pad_packed_sequence)
    assert_close(outcome(sequences._padded, run, sequences._unpadded), want)


def test_a_layer_with_a_hook_gets_a_real_packed_sequence():
    layer, seen, (x, n) = nn.GRU(4, 3), [], batch(2, 3, steps=3)
    layer.register_forward_pre_hook(lambda _, args: seen.append(type(args[0]).__name__))
    y, _ = sequences._run_padded(layer, sequences._padded(x, n, True, False))
    assert seen == ["PackedSequence"] and sequences._unpadded(y)[0].shape == (3, 2, 3)


@pytest.mark.parametrize("lengths", [(3, 0), (4, 1), (2, 3)])
def test_lengths_that_torch_refuses_raise(lengths):
    with pytest.raises(RuntimeError, match="a length is out of"):
        sequences._padded(*batch(*lengths, steps=3), batch_first=True)


@pytest.mark.parametrize("target", ["export", "onnx", "compile"])
@pytest.mark.parametrize("name", FIXED)
def test_a_graph_takes_any_lengths(name, target):
    model, example = load(source_of(FIXED[name])).Model().eval(), batch(3, 5, steps=5)
    ready = prepare(model, example, check=())
    if target == "compile":
        run = torch.compile(ready, fullgraph=True, backend="eager", dynamic=True)
    else:
        axes = {0: Dim.AUTO, 1: Dim.AUTO}, {0: Dim.AUTO}
        program = torch.export.export(ready, example, dynamic_shapes=axes)
        run = torch.onnx.export(program, verbose=False) if target == "onnx" else program.module()
    for args in (example, batch(4, 1, 6, steps=8), batch(1, steps=2)):
        assert_close(tree_leaves(run(*args)), tree_leaves(model(*args)))


@pytest.mark.parametrize("rest", LEFT)
def test_a_sequence_that_goes_elsewhere_has_no_fix(rest):
    source = source_of(f"p = pack(x, n, True, False)\n{rest}")
    result = rewrite(source, targets="export", unsafe_fixes=True, select="packed-sequence")
    assert result.code == source and result.findings

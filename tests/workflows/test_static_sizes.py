"""Static values in source: the same results at the shape seen, and an error at any other."""

import sys
import textwrap

import pytest
import torch
from grading import TARGETS, present
from stock import stock_graph

from traceready import rewrite, verify
from traceready.runtime import Call
from traceready.verification import derive_inputs
from traceready.workflows.sources import Source
from traceready.workflows.static_sizes import instrumented, record_shapes, with_static_sizes

HEAD = "import torch\n\n\nclass Net(torch.nn.Module):\n    def forward(self, x):\n"


@pytest.fixture
def make_static(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))

    def build(name, text):
        (tmp_path / name).write_text(text)
        return Source.find(str(tmp_path / name)).load().Net().eval()

    def run(body, x, rest=""):
        """The static source, the original model and the static model."""
        text = HEAD + textwrap.indent(textwrap.dedent(body).strip(), " " * 8) + "\n" + rest
        path = tmp_path / "net.py"
        original, probe = build(path.name, text), build("probe.py", instrumented(text, path))
        probes = derive_inputs(probe, Call.of(probe, x), dynamic="none")
        shapes = record_shapes(probe, [one.call for one in probes.inputs])
        code, _ = with_static_sizes(text, path, shapes.get(str(path), {}))
        return code, original, build("static.py", code)

    return run


def test_every_target_is_right_at_the_shape_and_raises_at_another(make_static):
    body = """
    B, C, N = x.shape
    total = x[:, 0]
    for step in range(1, x.size(1)):
        total = total + x[:, step]
    return total[:, : int(N * 0.7)].reshape(len(x), -1)
    """
    x = torch.randn(2, 3, 10)
    code, original, static = make_static(body, x)
    assert "B, C, N = (2, 3, 10)" in code
    assert '_assert_shape(x, [-1, 3, -1], "Net.forward: x is fixed at (any, 3, any)")' in code
    assert "range(1, 3)" in code
    assert rewrite(code, targets="all").findings == []
    report = verify(
        original, static, (x,), targets=present(*TARGETS), eager=False, fixed_shapes=True
    )
    assert report.ok, report
    assert {result.verdict for result in report if result.name != "placement"} == {"static"}
    for graph in (static, *(stock_graph(target, static, x) for target in present("fx", "trace"))):
        with pytest.raises(Exception, match=r"Net.forward: x is fixed at \(2, 3, 10\)"):
            graph(torch.randn(4, 3, 10))


@pytest.mark.parametrize(
    ("line", "static"),
    [
        ("y = x.view(x.shape[:-1] + (2, -1))", "y = x.view((2, 3) + (2, -1))"),
        ("y = x.view(x.size()[2:] + (-1,))", "y = x.view((4,) + (-1,))"),
        ("y = x.view(x.shape[3:] + (-1,))", "y = x.view(() + (-1,))"),
        ("y = x * x.ndim * x.dim() * len(x.shape)", "y = x * 3 * 3 * 3"),
        ("y = x / x.numel() / x.size(dim=-1)", "y = x / 24 / 4"),
        ("y = x * x[0].shape[0]", "y = x * 3"),
        ("y = x * sum([x.shape[i] for i in range(2)])", "sum([(2, 3, 4)[i] for"),
        ("y = x * x.shape.numel()", None),
        ("y = x * len([1, 2])", None),
        ("y = x * x.t_copy.shape[0] if hasattr(x, 't_copy') else x", None),
        ("y = x * sum([x.shape[0] for x in (x[0], x[0, 0])])", None),
        ("y = x.unsqueeze_(0) * x.shape[0]", None),
        ("y = (x := x[:1]) * x.shape[0]", None),
        ("y = x; note = f'{x.shape}'", None),
    ],
)
def test_each_kind_of_read(make_static, line, static):
    x = torch.randn(2, 3, 4)
    code, original, model = make_static(f"{line}\nreturn y", x)
    assert (static or line) in code
    assert ("_assert_shape" in code) == bool(static)
    assert torch.equal(model(x.clone()), original(x.clone()))


def test_a_size_that_differs_between_calls_stays_symbolic(make_static):
    helper = "\n\ndef flat(x):\n    return x.reshape(x.shape[0], x.shape[1] * 2, -1)\n"
    code, original, static = make_static("return flat(flat(x))", x := torch.randn(2, 3, 8), helper)
    assert "x.reshape(2, x.shape[1] * 2, -1)" in code
    assert torch.equal(static(x), original(x))


@pytest.mark.parametrize("kept", ["x[x < 1e9]", "x.nonzero()", "x[: (x < 1e9).sum().item()]"])
def test_a_size_that_depends_on_contents_is_never_made_static(make_static, kept):
    code, _, _ = make_static(f"kept = {kept}\nreturn kept.sum() / kept.shape[0]", torch.randn(2, 3))
    assert "kept.shape[0]" in code


def test_elif_while_and_code_that_did_not_run(make_static):
    body = """
    if x.sum() > 1e9:
        return x * x.shape[1]
    elif x.dim() == 2:
        x = x + 1
    while x.shape[0] > 1:
        x = x[1:]
    return x
    """
    code, original, static = make_static(body, x := torch.randn(3, 2))
    assert "x * x.shape[1]\n        elif 2 == 2:" in code
    assert "while x.shape[0] > 1:" in code
    assert torch.equal(static(x), original(x))
    with pytest.raises(AssertionError, match="x is fixed at"):
        static(torch.randn(3, 2, 2))

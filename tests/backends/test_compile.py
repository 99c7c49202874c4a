"""The `compile` target: `torch.compile(fullgraph=True)`."""

import pytest
import torch
from grading import load
from torch import nn

from traceready import TracereadyError, capture, changes, prepare, verify
from traceready.cli import main

pytestmark = pytest.mark.sampled

SOURCE = """
import logging
import torch
from torch import nn

log = logging.getLogger(__name__)


class Inner(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc = nn.Linear(4, 4)
        self.calls = 0

    def forward(self, x):
        {}
        return self.fc(x)


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.inner = Inner()

    def forward(self, x):
        return self.inner(x).tanh()
"""
X = torch.randn(2, 5, 4)


def model_with(line):
    return load(SOURCE.format(line)).Model().eval()


def compiled(model, *candidate, **options):
    return verify(model, *candidate, (X,), targets="compile", placement=False, **options)


@pytest.mark.parametrize(
    ("line", "verdict", "reason"),
    [
        ("print('step')", "fails", "Unsupported"),
        ("x = x * 2 if x.sum() > 0 else x", "fails", "Unsupported"),
        ("self.calls += 1", "fails", "more than the 8 graphs"),
        ("x = x * len(f'{x.shape[1]}')", "static", "more than the 8 graphs"),
        ("x = torch.stack([x[:, t] for t in range(x.shape[1])], 1)", "static", "8 graphs"),
    ],
)
def test_a_failure_names_the_line(line, verdict, reason):
    result = compiled(model_with(line), weights="own")["compile"]
    assert result.verdict == verdict and reason in result.detail
    assert result.location.code == line


def test_a_model_that_compiles_is_ok_and_its_graphs_are_counted():
    result = compiled(model_with("x = x * x.shape[1]"), gradients=True)["compile"]
    assert result.verdict == "ok" and result.compared > 24
    assert "it used 3 of the 8 graphs that torch allows" in result.notes


def test_a_model_without_an_operator():
    assert compiled(nn.Identity()).ok


def test_nothing_passes_while_compiling_is_turned_off():
    with torch.compiler.set_stance("force_eager"):
        result = compiled(nn.Linear(4, 4))["compile"]
    assert result.verdict == "fails" and "compiled nothing" in result.detail


def test_a_compiled_model_is_a_candidate():
    model, other = nn.Linear(4, 4), nn.Linear(4, 4)
    assert verify(model, torch.compile(model, backend="eager"), (X,)).verdicts == {"compile": "ok"}
    wrong = verify(model, torch.compile(other, backend="eager"), (X,))
    assert wrong.verdicts == {"compile": "wrong"}


def test_a_candidate_runs_on_its_own_backend():
    def doubling(graph, inputs):
        return lambda *args: [2 * output for output in graph(*args)]

    model = nn.Linear(4, 4)
    assert not verify(model, torch.compile(model, backend=doubling), (X,)).ok


def test_the_graphs_of_the_users_own_code_are_left_alone():
    model, graphs = model_with("pass"), []
    own = torch.compile(model, fullgraph=True, backend=lambda g, _: graphs.append(g) or g)
    own(X)
    assert compiled(model).ok
    own(X)
    assert len(graphs) == 1


def test_prepare_applies_its_fixes_by_default():
    model = model_with("log.debug('step')")
    assert not compiled(model).ok
    ready = prepare(model, (X,))
    assert "is_compiling" in changes(ready).diff and compiled(model, ready).ok
    stock = torch.compile(ready, fullgraph=True, backend="eager")
    torch.testing.assert_close(stock(X), model(X))
    assert any("compile" in one for one in changes(prepare(model, (X,), check="compile")).checked)


def test_it_runs_only_when_named():
    assert "compile" not in verify(nn.Linear(4, 4), (X,), targets="fx", samples=0).verdicts
    with pytest.raises(TracereadyError, match="no graph to keep"):
        capture(nn.Linear(4, 4), (X,), "compile")


def test_fix_with_a_model(in_project, tmp_path, capsys):
    (file := tmp_path / "net.py").write_text(SOURCE.format("print('step')"))
    model = ["--model", "net.py:Model()", "--input", "2x5x4"]
    assert main(["fix", "net.py", "--target", "compile", *model]) == 0, capsys.readouterr()
    assert compiled(load(file.read_text()).Model()).ok

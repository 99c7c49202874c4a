from pathlib import Path

import pytest
import torch
from grading import ANY_TRACER, present
from stock import stock_graph

from traceready import rewrite
from traceready.cli import main
from traceready.workflows.models import load_model

pytestmark = pytest.mark.sampled

NET = """import torch

from .parts import halve


class Net(torch.nn.Module):
    def __init__(self, groups):
        super().__init__()
        self.groups = groups
        self.post = getattr(torch, "abs")

    def forward(self, x):
        y = self.post(x)
        x = x.reshape(len(y), self.groups, int(x.shape[1] / self.groups))
        return halve(x)


class Unused(torch.nn.Module):
    def forward(self, x):
        return x.relu().reshape(int(x.shape[0] / 2), -1)
"""
PARTS = """def halve(x):
    total = x[:, 0]
    for step in range(1, x.shape[1]):
        total = total + x[:, step]
    return total / 2
"""
COMMAND = ["fix", "shop", "--model", "shop/net.py:Net(2)", "--input", "2x8", "--target", ANY_TRACER]


@pytest.fixture(autouse=True)
def shop(tmp_path, in_project):
    (tmp_path / "shop").mkdir()
    for name, text in {"__init__": "", "net": NET, "parts": PARTS}.items():
        (tmp_path / "shop" / f"{name}.py").write_text(text)
    return tmp_path / "shop"


def test_it_writes_what_the_run_confirms_and_nothing_else(shop, capfd):
    assert "len(y)" in rewrite(NET, unsafe_fixes=True).code
    assert main(COMMAND) == 1  # The class that did not run is left to report.
    output = capfd.readouterr()
    assert "Verified in a fresh process: the fixes that the run confirms" in output.err
    assert "int(x.shape[0] / 2)" in output.out
    code = (shop / "net.py").read_text()
    assert "x.reshape(y.shape[0], self.groups, x.shape[1] // self.groups)" in code
    assert code.endswith(NET[NET.index("class Unused") :])
    graph, x = stock_graph(ANY_TRACER, load_model(COMMAND[3]), torch.ones(2, 8)), torch.randn(3, 12)
    assert torch.equal(graph(x), (x[:, :6] + x[:, 6:]) / 2)


def test_static_values(shop):
    main([*COMMAND, "--static"])
    assert "range(1, 2)" in (shop / "parts.py").read_text()
    model, x = load_model(COMMAND[3]), torch.randn(2, 8)
    for graph in (model, *(stock_graph(target, model, x) for target in present("fx", "trace"))):
        assert torch.equal(graph(x), (x[:, :4] + x[:, 4:]) / 2)
        with pytest.raises(Exception, match=r"Net.forward: x is fixed at \(any, 8\)"):
            graph(torch.randn(2, 12))


def test_diff_writes_nothing(shop, capfd):
    assert main([*COMMAND, "--diff"]) == 1
    assert "+        x = x.reshape(y.shape[0]" in capfd.readouterr().out
    assert (shop / "net.py").read_text() == NET


def test_fixes_that_change_the_model_on_disk_are_not_written(shop, capfd):
    """In memory the constructor does not run again, so only a fresh process can see this."""
    reads_itself = "self.groups = groups\n        self.gain = inspect.getsource(Net).count('//')"
    text = "import inspect\n" + NET.replace("self.groups = groups", reads_itself)
    text = text.replace("halve(x)", "halve(x) * self.gain")
    (shop / "net.py").write_text(text)
    assert main(COMMAND) == 1
    assert "Left out the fixes that the run confirms: eager is wrong" in capfd.readouterr().err
    assert (shop / "net.py").read_text() == text


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["shop", "--static"], "need --model"),
        (["-", "--model", "shop/net.py:Net(2)"], "cannot fix standard input"),
        (["absent", "--model", "shop/net.py:Net(2)", "--input", "2x8"], "absent"),
        (["shop", "--model", "absent.py:Net", "--input", "2x8"], "no such file"),
        (["shop", "--model", "shop/net.py:Net(2)", "--input", "2x7"], "net.py:14"),
        (["shop/__init__.py", *COMMAND[2:]], "runs none of the files"),
    ],
)
def test_bad_input_gets_status_2(capfd, arguments, message):
    assert main(["fix", *arguments]) == 2
    assert message in capfd.readouterr().err.splitlines()[-1]
    assert Path("shop/net.py").read_text() == NET

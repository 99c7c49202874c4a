import json
import subprocess
import sys

import pytest
from grading import ANY_TRACER
from marks import for_targets

from traceready.cli import main

pytestmark = pytest.mark.sampled

NET = """
import math, os, torch

class Net(torch.nn.Module):
    def forward(self, x):
        side = int(math.sqrt(x.shape[1]))
        return x.reshape(len(x), side, side) / math.sqrt(x.shape[1]) * torch.tensor([2.0])

class Peeks(torch.nn.Module):
    def forward(self, x):
        return x * float(x.numpy().max())

class Crashes(torch.nn.Module):
    def forward(self, x):
        if torch.jit.is_tracing() or torch.compiler.is_exporting():
            os.abort()
        return x + 1
"""
LOADERS = {
    "fx": "torch.load('graph', weights_only=False)",
    "trace": "torch.jit.load('graph')",
    "export": "torch.export.load(open('graph', 'rb')).module()",
    "onnx": "lambda x: __import__('onnxruntime').InferenceSession('graph').run(None, "
    "{'x': x.numpy()})[0]",
}


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "net.py").write_text(NET)


@for_targets(*LOADERS)
def test_the_saved_graph_runs_without_the_model(tmp_path, capfd, target):
    options = ["--target", target, "-o", "graph", "--output-format", "json"]
    assert main(["capture", "net.py:Net", "--input", "2x16", *options]) == 0
    report = json.loads(capfd.readouterr().out)
    assert report["ok"]
    needs_helpers = "loading it imports traceready.helpers.functions" in str(report["notes"])
    assert needs_helpers == (target == "fx")
    (tmp_path / "net.py").unlink()
    assert [path.name for path in tmp_path.iterdir()] == ["graph"]
    script = (
        "import sys, torch\n"
        f"if not {needs_helpers}: sys.modules['traceready'] = None\n"
        f"y = ({LOADERS[target]})(torch.ones(3, 16))\n"
        "print(*y.shape, float(y.mean()))"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout == "3 4 4 0.5\n", done.stderr


@pytest.mark.parametrize(("model", "message"), [("Peeks", "x.numpy()"), ("Crashes", "SIGABRT")])
def test_a_failure_leaves_the_old_file(tmp_path, capfd, model, message):
    (tmp_path / "graph.pt").write_text("earlier")
    command = ["capture", f"net.py:{model}", "--input", "2x4", "--target", ANY_TRACER]
    assert main([*command, "-o", "graph.pt"]) == 1
    assert message in "".join(capfd.readouterr())
    assert (tmp_path / "graph.pt").read_text() == "earlier"
    assert sorted(path.name for path in tmp_path.iterdir()) == ["graph.pt", "net.py"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["-o", "graph.bin"], "add --target"),
        (["-o", "absent/graph.onnx"], "there is no folder absent"),
        (["-o", ".", "--target", "fx"], "it is a folder"),
        (["-o", "graph.pt2", "--input", "2x5"], "net.py:7"),
    ],
)
def test_bad_input_gets_status_2(capfd, options, message):
    assert main(["capture", "net.py:Net", *options]) == 2
    assert message in capfd.readouterr().err.splitlines()[-1]


def test_a_named_onnx_file_that_verify_then_takes(tmp_path, capfd):
    import onnx

    model = ["net.py:Net", "--input", "2x16"]
    options = ["--opset", "18", "--input-names", "a", "--output-names", "b", "--dynamic", "x=0:n"]
    assert main(["capture", *model, "-o", "net.onnx", *options, "--option", "optimize=False"]) == 0
    file = onnx.load(tmp_path / "net.onnx")
    assert [value.name for value in (*file.graph.input, *file.graph.output)] == ["a", "b"]
    assert file.graph.input[0].type.tensor_type.shape.dim[0].dim_param == "n"
    assert file.opset_import[0].version == 18
    check = ["--graph", "net.onnx", "--dynamic", "batch"]
    assert main(["verify", *model, *check]) == 0
    (tmp_path / "net.py").write_text(NET.replace("[2.0]", "[3.0]"))
    assert main(["verify", *model, *check]) == 1
    assert "wrong" in capfd.readouterr().out


WITH_A_CACHE = """
import dataclasses, torch

class Kept:
    keys = None

@dataclasses.dataclass
class Result:
    total: torch.Tensor
    kept: Kept

class Net(torch.nn.Module):
    def forward(self, x, kept):
        kept.keys = x if kept.keys is None else torch.cat([kept.keys, x], 1)
        return Result(kept.keys.sum(1), kept)
"""


def test_another_process_verifies_a_program_that_names_classes_of_the_model(tmp_path):
    (tmp_path / "net.py").write_text(WITH_A_CACHE)
    model = ["net.py:Net", "--input", "2x3x4", "--input", "Kept()"]
    assert main(["capture", *model, "-o", "net.pt2"]) == 0
    assert main(["verify", *model, "--graph", "net.pt2"]) == 0

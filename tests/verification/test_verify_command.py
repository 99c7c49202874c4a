import json
import subprocess
import sys
import textwrap

import pytest
import torch

from traceready import TracereadyError
from traceready.cli import main
from traceready.workflows.models import load_example, load_model, load_pair

NET = """
import torch
from torch import nn
from .helpers import flatten

class Net(nn.Module):
    def __init__(self, width=4):
        super().__init__()
        self.fc = nn.Linear(width, width)

    def forward(self, x):
        from shop.late import GAIN
        print("chatter")
        return flatten(self.fc(x)) * GAIN
"""
FROZEN = "def flatten(x):\n    return x.reshape(len(x), -1)\n"
FIXED = "def flatten(x):\n    return x.reshape(x.shape[0], -1)\n"


def package(folder, helpers=FIXED, gain=2):
    folder.mkdir(parents=True, exist_ok=True)
    files = {"__init__": "", "net": NET, "helpers": helpers, "late": f"GAIN = {gain}\n"}
    for name, text in files.items():
        (folder / f"{name}.py").write_text(text)
    return folder


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    yield
    for name, module in list(sys.modules.items()):
        if str(vars(module).get("__file__")).startswith(str(tmp_path)):
            del sys.modules[name]


@pytest.mark.torchscript
def test_against_a_git_revision(tmp_path, capfd):
    package(tmp_path / "shop", FROZEN)
    git = ["git", "-c", "user.name=Test", "-c", "user.email=test@example.com"]
    for command in (["init", "-q"], ["add", "."], ["commit", "-qm", "First"]):
        subprocess.run([*git, *command], check=True)
    command = ["verify", "shop/net.py:Net(width=6)", "--input", "2x3x6", "--target", "trace"]
    assert main(command) == 1
    output = capfd.readouterr()
    assert "shop/helpers.py:2: a length is frozen at 2; this input needs 4" in output.out
    assert "[1/2] trace" in output.err

    package(tmp_path / "shop", FIXED)
    assert main([*command, "--against", "HEAD", "--also", "7x2x6", "--output-format", "json"]) == 0
    report = json.loads(capfd.readouterr().out)
    assert [result["name"] for result in report["results"]] == ["eager", "trace", "placement"]
    assert report["inputs"][-1] == "your input 1 (x=7x2x6)"


@pytest.mark.parametrize("model", ["shop/net.py:Net", "shop.net:Net"])
@pytest.mark.parametrize(
    ("copy", "place"),
    [
        ("old/shop", "old"),
        ("old/shop", "old/shop"),
        ("old/shop", "old/shop/net.py"),
        ("shop_v1", "shop_v1"),
    ],
)
def test_two_copies_of_a_package_keep_their_own_modules(tmp_path, model, copy, place):
    package(tmp_path / "shop", gain=2)
    package(tmp_path / copy, "def flatten(x):\n    return -x.flatten(1)\n", gain=6)
    original, candidate = load_pair(model, tmp_path / place, None)
    x = torch.randn(2, 3, 4)
    for _ in range(2):
        torch.testing.assert_close(original(x), -3 * candidate(x))


def test_a_lone_copy_of_one_file_borrows_the_package(tmp_path):
    package(tmp_path / "shop")
    (tmp_path / "before.py").write_text(NET.replace("* GAIN", "* GAIN + 1"))
    original, candidate = load_pair("shop.net:Net", tmp_path / "before.py", None)
    x = torch.randn(2, 4)
    torch.testing.assert_close(original(x), candidate(x) + 1)


def test_two_scripts_keep_their_own_neighbours(tmp_path):
    for folder, width in (("new", 3), ("old", 5)):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "sizes.py").write_text(f"WIDTH = {width}")
        (tmp_path / folder / "copy.py").write_text(
            "import sizes, torch\ndef build():\n    return torch.nn.Linear(4, sizes.WIDTH)"
        )
    original, candidate = load_pair("new/copy.py:build", tmp_path / "old", None)
    assert (original.out_features, candidate.out_features) == (5, 3)


def test_a_hang_and_a_crash_end_as_verdicts(tmp_path, capfd):
    source = """
    import os, signal, threading, torch

    class Net(torch.nn.Module):
        def forward(self, x):
            if isinstance(x, torch.fx.Proxy):
                threading.Event().wait()
            if torch.jit.is_tracing():
                os.kill(os.getpid(), signal.SIGKILL)
            return x + 1
    """
    (tmp_path / "bad.py").write_text(textwrap.dedent(source))
    options = [
        "--target",
        "fx,trace",
        "--timeout",
        "5",
        "--no-placement",
        "--output-format",
        "json",
    ]
    assert main(["verify", "bad.py:Net", "--input", "2x4", *options]) == 1
    results = json.loads(capfd.readouterr().out)["results"]
    assert [(result["verdict"], result["detail"]) for result in results] == [
        ("fails", "it timed out after 5 s"),
        ("fails", "it crashed the process (SIGKILL)"),
    ]


def test_inputs(tmp_path):
    torch.save({"a": [torch.ones(2)]}, tmp_path / "batch.pt")
    inputs = ["2x3", "batch.pt", "ids=2x50:int64:7", "mask=2x3:bool", "size=(4, 4)", "t=scalar"]
    call = load_example(torch.nn.Identity(), inputs)
    assert call.args[0].shape == (2, 3)
    assert call.args[1]["a"][0].tolist() == [1, 1]
    assert call.kwargs["ids"].unique().tolist() == list(range(7))
    assert (call.kwargs["mask"].dtype, call.kwargs["size"], call.kwargs["t"].dim()) == (
        torch.bool,
        (4, 4),
        0,
    )
    for bad, message in [
        ([], "add --input"),
        (["2xx3"], "cannot read"),
        (["2:float7"], "unknown dtype"),
    ]:
        with pytest.raises(TracereadyError, match=message):
            load_example(torch.nn.Identity(), bad)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ("shop/net.py", "cannot read the model"),
        ("missing.py:Net", "no such file: missing.py"),
        ("shop.missing:Net", "no module named 'shop.missing'"),
        ("shop.net:Missing", "has no Missing"),
        ("shop.net:Net(width=int('4'))", "must be Python literals"),
        ("shop.net:Net(depth=2)", "cannot build Net: TypeError"),
        ("shop.late:GAIN.bit_length", "gives a int, not a Module"),
        ("broken.py:Net", r"cannot import .*No module named 'absent' at broken.py:1"),
    ],
)
def test_a_model_that_does_not_load(tmp_path, model, message):
    package(tmp_path / "shop")
    (tmp_path / "broken.py").write_text("import absent\n")
    with pytest.raises(TracereadyError, match=message):
        load_model(model)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--input", "2x5"], "the original rejects the example (x=2x5)"),
        (["--input", "2x4", "--against", "nowhere"], "neither a path nor a git revision"),
        (["--input", "2x4", "--target", "tvm"], "unknown target"),
        (["--input", "2x4", "--timeout", "0"], "--timeout must be"),
    ],
)
def test_bad_input_gets_one_line_and_status_2(tmp_path, capfd, options, message):
    package(tmp_path / "shop")
    assert main(["verify", "shop.net:Net", *options]) == 2
    [line] = capfd.readouterr().err.splitlines()
    assert message in line


@pytest.mark.parametrize("command", ["verify", "inspect"])
def test_without_torch(tmp_path, command):
    package(tmp_path / "shop")
    script = (
        "import sys; sys.modules['torch'] = None; from traceready.cli import main; sys.exit(main())"
    )

    def run(*arguments):
        line = [sys.executable, "-c", script, command, *arguments]
        return subprocess.run(line, capture_output=True, text=True)

    assert "--input" in run("--help").stdout
    failed = run("shop.net:Net", "--input", "2x4")
    assert failed.returncode == 2
    assert "needs torch" in failed.stderr

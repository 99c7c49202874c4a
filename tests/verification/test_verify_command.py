import json
import subprocess
import sys
import textwrap

import pytest
from grading import ANY_TRACER
from shop_package import FIXED, FROZEN, package

from traceready.cli import main

pytestmark = pytest.mark.usefixtures("in_project")


def test_against_a_git_revision(tmp_path, capfd):
    package(tmp_path / "shop", FROZEN)
    git = ["git", "-c", "user.name=Test", "-c", "user.email=test@example.com"]
    for command in (["init", "-q"], ["add", "."], ["commit", "-qm", "First"]):
        subprocess.run([*git, *command], check=True)
    command = ["verify", "shop/net.py:Net(width=6)", "--input", "2x3x6", "--target", ANY_TRACER]
    assert main(command) == 1
    output = capfd.readouterr()
    what = {"trace": "a length", "export": "a value"}[ANY_TRACER]
    assert f"shop/helpers.py:2: {what} is frozen at 2; this input needs 4" in output.out
    assert f"[1/2] {ANY_TRACER}" in output.err

    package(tmp_path / "shop", FIXED)
    assert main([*command, "--against", "HEAD", "--also", "7x2x6", "--output-format", "json"]) == 0
    report = json.loads(capfd.readouterr().out)
    assert [result["name"] for result in report["results"]] == ["eager", ANY_TRACER, "placement"]
    assert report["inputs"][-1] == "your input 1 (x=7x2x6)"


def test_a_hang_and_a_crash_end_as_verdicts(tmp_path, capfd):
    # On a busy machine, export may take longer to start than the timeout: it must not be the crash.
    hangs, crashes = ("fx", "trace") if ANY_TRACER == "trace" else ("export", "fx")
    source = f"""
    import os, signal, threading, torch

    class Net(torch.nn.Module):
        def forward(self, x):
            under = dict(
                fx=isinstance(x, torch.fx.Proxy),
                trace=torch.jit.is_tracing(),
                export=torch.compiler.is_compiling(),
            )
            if under["{hangs}"]:
                threading.Event().wait()
            if under["{crashes}"]:
                os.abort()
            return x + 1
    """
    (tmp_path / "bad.py").write_text(textwrap.dedent(source))
    command = ["verify", "bad.py:Net", "--input", "2x4", "--target", f"{hangs},{crashes}"]
    assert main([*command, "--timeout", "5", "--no-placement", "--output-format", "json"]) == 1
    results = json.loads(capfd.readouterr().out)["results"]
    assert {result["name"]: (result["verdict"], result["detail"]) for result in results} == {
        hangs: ("fails", "it timed out after 5 s"),
        crashes: ("fails", "it crashed the process (SIGABRT)"),
    }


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

import io
import json
import os
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import pytest

from traceready.cli import main

MODEL = """\
import torch
from torch import nn


class Net(nn.Module):
    def forward(self, x):
        half = int(x.shape[1] / 2)
        return x.reshape(len(x), half, 2)
"""


class Run(NamedTuple):
    status: int
    out: str
    err: str


class Workspace:
    """An empty repository as the working folder, and the command line in this process."""

    model = MODEL
    fixed = MODEL.replace("int(x.shape[1] / 2)", "x.shape[1] // 2").replace("len(x)", "x.shape[0]")

    def __init__(self, capture, monkeypatch):
        self._capture, self._monkeypatch = capture, monkeypatch

    def write(self, name, content=MODEL):
        path = Path(name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    def run(self, *arguments, stdin=b""):
        self._monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin)))
        status = main(list(map(str, arguments)))
        return Run(
            status, *(d.decode(errors="surrogateescape") for d in self._capture.readouterr())
        )

    def findings(self, *arguments):
        run = self.run("check", "--output-format", "json", *arguments)
        assert run.status != 2, run.err
        return json.loads(run.out)

    def rules(self, *arguments):
        return [finding["rule"] for finding in self.findings(*arguments)]

    def paths(self, *arguments):
        return sorted({finding["path"] for finding in self.findings(*arguments)})

    def python(self, *arguments, **options):
        command = [sys.executable, *arguments]
        done = subprocess.run(command, capture_output=True, text=True, timeout=120, **options)
        return Run(done.returncode, done.stdout, done.stderr)

    def on_terminal(self, *arguments, **environment):
        """What a new Python process shows on a pseudo-terminal."""
        ours, theirs = pytest.importorskip("pty").openpty()
        environment = {**os.environ, "TERM": "xterm", "NO_COLOR": "", **environment}
        command, shown = [sys.executable, *arguments], b""
        with subprocess.Popen(command, stdout=theirs, stderr=theirs, env=environment):
            os.close(theirs)
            try:
                while data := os.read(ours, 65536):
                    shown += data
            except OSError:  # How Linux says that the other end is closed.
                pass
        os.close(ours)
        return shown.decode()


@pytest.fixture
def work(tmp_path, monkeypatch, capsysbinary):
    (tmp_path / ".git").mkdir()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / ".config"))
    return Workspace(capsysbinary, monkeypatch)

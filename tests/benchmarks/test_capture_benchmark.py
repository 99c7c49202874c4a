"""The capture benchmark, on a small corpus in ParityBench's format."""

import json
import subprocess
import sys
from hashlib import sha256
from itertools import count
from pathlib import Path
from xml.etree import ElementTree

import pytest
from grading import ANY_TRACER

COMMAND = Path(__file__).parents[2] / "benchmarks" / "capture.py"

PROJECT = """
import os, torch, traceback, a_package_that_is_absent
from collections import Iterable
from torch import nn
from _paritybench_helpers import _mock_layer

class Sound(nn.Module):
    def __init__(self, layer):
        super().__init__()
        self.layer = layer(4, 4)

    def forward(self, x):
        return self.layer(x)

class Frozen(nn.Module):
    def forward(self, x):
        return x.reshape(len(x), -1)

class Crashes(nn.Module):
    def forward(self, x):
        # Only in the grader's own export: `prepare` exports too.
        if torch.jit.is_tracing() or "_exported" in [f.name for f in traceback.extract_stack()]:
            os._exit(1)
        return x + 1

class Unrepeatable(nn.Module):
    def forward(self, x):
        return x + int.from_bytes(os.urandom(2)) + int.from_bytes(os.urandom(2)) / 65536

example = lambda: ([torch.rand([2, 4, 4])], {})
TESTCASES = [(Sound, lambda: ([_mock_layer], {}), example, True)]
TESTCASES += [(cls, lambda: ([], {}), example, True) for cls in (Frozen, Crashes, Unrepeatable)]
"""


def benchmark(*arguments):
    command = [sys.executable, COMMAND, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True)


def test_each_route_on_a_corpus(tmp_path):
    names = (f"test_project_{number}.py" for number in count())
    name = next(name for name in names if sha256(name.encode()).digest()[0] % 4 == 1)
    (tmp_path / name).write_text(PROJECT)
    rows = tmp_path / "rows.jsonl"
    done = benchmark("paritybench", tmp_path, "--rows", rows, "--targets", f"fx,{ANY_TRACER}")
    assert done.returncode == 0, done.stderr + done.stdout
    verdicts = {
        (row["model"].partition(":")[2], row["route"]): row["grades"][ANY_TRACER][0]
        for row in map(json.loads, rows.read_text().splitlines())
    }
    frozen, line = {
        "trace": ("wrong", "| untouched | 66.7 | 33.3 | 33.3 | 1 | 1 |  |"),
        "export": ("static", "| untouched | 66.7 | 33.3 | 33.3 | 0 | 0 |  |"),
    }[ANY_TRACER]
    routes = ("untouched", "fix", "prepare")
    assert {model: [verdicts[model, route] for route in routes] for model, _ in verdicts} == {
        "Sound": ["ok", "ok", "ok"],
        "Frozen": [frozen, "ok", "ok"],
        "Crashes": ["fails", "fails", "fails"],
    }
    assert line in done.stdout
    assert (tmp_path / name).read_text() == PROJECT


def test_harm_causes_and_the_chart_from_rows(tmp_path):
    grades = {
        ("a", "untouched"): {"fx": ["ok"]},
        ("a", "fix"): {"eager": ["ok"], "fx": ["fails", "KeyError: 'x' at 3"]},
        ("b", "untouched"): {"fx": ["wrong"]},
        ("b", "fix"): {"eager": ["ok"], "fx": ["fails", "KeyError: 'y' at 17"]},
        ("c", "untouched"): {"fx": ["fails"]},
        ("c", "fix"): {"eager": ["wrong"], "fx": ["ok"]},
        ("d", "untouched"): {"fx": ["static"]},
        ("d", "fix"): {"eager": ["ok"], "fx": ["ok"]},
    }
    rows, chart = tmp_path / "rows.jsonl", tmp_path / "rates.svg"
    entries = [{"model": m, "route": r, "grades": found} for (m, r), found in grades.items()]
    rows.write_text("\n".join(map(json.dumps, entries)))
    done = benchmark("report", "--rows", rows, "--chart", chart)
    assert done.returncode == 1
    harmed = [line.split(": ")[1] for line in done.stdout.splitlines() if "Harmed" in line]
    assert harmed == ["a", "c"]
    assert "| 2 | fx | KeyError: … at N |" in done.stdout
    assert {"25.0", "50.0"} <= {element.text for element in ElementTree.parse(chart).iter()}


@pytest.mark.parametrize(
    ("content", "message"), [("", "no model was measured"), ("{}", "this benchmark's rows")]
)
def test_rows_that_are_not_results(tmp_path, content, message):
    (tmp_path / "rows").write_text(content)
    done = benchmark("report", "--rows", tmp_path / "rows")
    assert done.returncode == 2
    assert message in done.stderr

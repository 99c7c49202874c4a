"""A pickle of a prepared model holds what it needs to work, and no more."""

import importlib
import io
import pickle
import pickletools
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from grading import load
from torch import fx

from traceready import TracereadyError, changes, prepare, stored
from traceready.passes import lift_state

SOURCE = '''"""PRIVATE docstring."""

from __future__ import annotations

import functools
import math

import torch
from torch import nn

TOKEN = """PRIVATE
constant"""; GAIN = 2.0

try:
    import numpy as np
except ImportError:
    np = "PRIVATE fallback"


@functools.cache
def unrelated():
    return "PRIVATE function"


def rows(x):
    return int(x.shape[0] * 2)  # PRIVATE comment


def reshaped(x):
    return x.reshape(rows(x), -1) * math.sqrt(2)


class Unused(nn.Module):
    def forward(self, x):
        return x, "PRIVATE class"


class Model(nn.Module):
    label = "PRIVATE variable"

    @torch.no_grad()
    def describe(self):
        return "PRIVATE method"

    def forward(self, x, ids=None):
        return reshaped(x) if ids is None else reshaped(x + ids)
'''

X, OTHER = torch.randn(2, 4), torch.randn(6, 4)


@pytest.fixture
def model():
    return load(SOURCE).Model().eval()


def test_it_names_one_entry_point(model):
    ready = prepare(model, (X,))
    fx.symbolic_trace(ready)
    operations = pickletools.genops(pickle.dumps(ready, protocol=2))
    names = {argument for code, argument, _ in operations if code.name == "GLOBAL"}
    assert {name for name in names if "traceready" in name} == {"traceready.stored restore"}


def test_it_holds_only_the_functions_that_were_fixed_or_lead_to_them(model):
    data = pickle.dumps(prepare(model, (X,)))
    assert b"PRIVATE" not in data
    ready = pickle.loads(data)
    assert ready.describe() == "PRIVATE method"
    assert "+    return x.shape[0] * 2" in changes(ready).diff
    for twin in (ready, pickle.loads(pickle.dumps(ready))):
        torch.testing.assert_close(fx.symbolic_trace(twin)(OTHER), model(OTHER))


def test_it_holds_the_shapes_of_the_example_and_not_its_values(model):
    x, ids = torch.randn(64, 512), torch.randint(1000, (64, 512))
    file = io.BytesIO()
    torch.save(prepare(model, (x, ids)), file)
    assert len(file.getvalue()) < 10_000
    assert not any(bytes(t[0, :4].clone().untyped_storage()) in file.getvalue() for t in (x, ids))
    file.seek(0)
    graph = fx.symbolic_trace(torch.load(file, weights_only=False))
    torch.testing.assert_close(graph(x[:3], ids[:3]), model(x[:3], ids[:3]))


def test_a_graph_that_could_not_be_compared_says_so():
    source = "import torch\nclass Model(torch.nn.Module):\n    def forward(self, x):\n"
    model = load(source + "        return torch.linalg.cholesky(x)").Model()
    ready = pickle.loads(pickle.dumps(prepare(model, (torch.eye(8) + 0.5,))))
    with pytest.warns(UserWarning, match="was not compared"):
        fx.symbolic_trace(ready)


def test_one_fixed_layer_pickles_alone(model):
    layer = pickle.loads(pickle.dumps(prepare(torch.nn.Sequential(model), (X,))[0]))
    graph = fx.symbolic_trace(layer, concrete_args={"ids": None})
    torch.testing.assert_close(graph(OTHER), model(OTHER))


def test_it_keeps_its_fixes_where_the_code_lies_in_another_folder(tmp_path, monkeypatch):
    here, there = tmp_path / "here", tmp_path / "there"
    (here / "moved_package").mkdir(parents=True)
    (here / "moved_package" / "__init__.py").write_text(SOURCE)
    monkeypatch.syspath_prepend(here)
    model = importlib.import_module("moved_package").Model()
    torch.save([prepare(model, (X,)), OTHER, model(OTHER)], here / "ready.pt")
    del sys.modules["moved_package"]
    shutil.move(here, there)
    script = (
        "import torch; ready, x, want = torch.load('ready.pt', weights_only=False); "
        "torch.testing.assert_close(torch.fx.symbolic_trace(ready)(x), want)"
    )
    done = subprocess.run([sys.executable, "-c", script], cwd=there, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_a_file_that_has_changed_since_is_refused(model):
    data, module = pickle.dumps(prepare(model, (X,))), sys.modules[type(model).__module__]
    Path(module.__file__).write_text(SOURCE.replace("[0] * 2", "[0] * 40"))
    module.__spec__.loader.exec_module(module)
    with pytest.raises(TracereadyError, match="has changed since"):
        pickle.loads(data)


def test_a_newer_format_is_named(model, monkeypatch):
    ready = prepare(model, (X,))
    with monkeypatch.context() as patch:
        patch.setattr(stored, "VERSION", stored.VERSION + 1)
        data = pickle.dumps(ready)
    with pytest.raises(TracereadyError, match="a newer traceready saved this model"):
        pickle.loads(data)


def test_a_lifted_graph_that_calls_a_helper_loads():
    source = "import torch\nclass Model(torch.nn.Linear):\n    def forward(self, x):\n"
    model = load(source + "        return x @ self.weight / min(4, x.shape[0])").Model(4, 4).eval()
    lifted = lift_state(fx.symbolic_trace(prepare(model, (OTHER,))))
    assert "_size_min" in lifted.graph.code
    pure, state = pickle.loads(pickle.dumps(lifted))
    torch.testing.assert_close(pure(*state.values(), X), model(X))


def test_a_graph_with_a_guard_on_an_omitted_argument_loads(model):
    graph = fx.symbolic_trace(prepare(model, (X,), check=()))
    assert "`ids` is None" in graph.code
    pure, state = pickle.loads(pickle.dumps(lift_state(graph)))
    for loaded in (pickle.loads(pickle.dumps(graph)), pure):
        torch.testing.assert_close(loaded(OTHER), model(OTHER))
        with pytest.raises(AssertionError, match="`ids` is None"):
            loaded(OTHER, OTHER)
    assert state == {}

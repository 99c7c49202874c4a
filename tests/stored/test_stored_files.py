"""What each released format stored still opens, and works.

`format_1` was written by commit c8b4604. Each later format has a folder with the same files. They
were made from `stored_model.py`, under that relative file name.
"""

import importlib
import pickle
from pathlib import Path

import pytest
import stored_model
import stored_patch
import torch
from torch import fx
from torch.export import Dim

from traceready import changes, verify

FORMATS = sorted(Path(__file__).parent.glob("format_*"))
X, OTHER = torch.randn(6, 4), torch.randn(2, 4)


@pytest.fixture(params=FORMATS, ids=lambda folder: folder.name)
def opened(request):
    return lambda name: torch.load(request.param / f"{name}.pt", weights_only=False)


@pytest.fixture
def original(opened):
    model = stored_model.Net().eval()
    model.load_state_dict(opened("weights"))
    return model


@pytest.fixture(params=["prepared", "prepared_after_captures"])
def ready(request, opened):
    return opened(request.param)


def test_a_prepared_model_has_its_weights_and_its_report(ready, original):
    assert isinstance(ready, stored_model.Net) and "block.offset" in dict(ready.named_buffers())
    torch.testing.assert_close(ready.state_dict(), original.state_dict())
    torch.testing.assert_close(ready(OTHER), original(OTHER))
    report = changes(ready)
    assert "+    return x.reshape(x.shape[0] * 2, -1)" in report.diff
    assert "stored_model.py:18: min-max-of-sizes" in str(report)
    assert [note.rule for note in report.left] == ["shape-branch"]


def test_a_prepared_model_has_its_fixes_and_its_guards(ready, original):
    with pytest.raises(fx.proxy.TraceError):
        fx.symbolic_trace(original)
    for model in (ready, pickle.loads(pickle.dumps(ready))):
        graph = fx.symbolic_trace(model)
        for x in (X, OTHER):
            torch.testing.assert_close(graph(x), original(x))
        with pytest.raises(AssertionError, match=r"stored_model\.py:29: this graph is valid only"):
            graph(torch.ones(2, 3, 4))


@pytest.mark.torchscript
def test_a_prepared_model_goes_to_torchscript(ready, original):
    assert verify(original, ready, (X,), targets="trace,script", dynamic="batch").ok


@pytest.mark.torchscript
def test_a_prepared_model_that_was_traced_still_guards_its_traces(opened):
    graph = torch.jit.trace(opened("prepared_with_guards"), torch.ones(2, 3))
    assert graph(OTHER).equal(OTHER * 2)
    with pytest.raises(torch.jit.Error, match="valid only while"):
        graph(torch.ones(2, 9))


def test_a_prepared_model_remembers_how_it_exports(opened):
    ready, x = opened("prepared_for_export"), torch.randn(3, 1, 7, 9)
    axes = (dict.fromkeys((0, 2, 3), Dim.AUTO),)
    program = torch.export.export(ready, (torch.randn(2, 1, 4, 4),), dynamic_shapes=axes)
    torch.testing.assert_close(program.module()(x), ready(x))


def test_an_fx_graph_that_calls_a_helper(opened, original):
    graph = opened("fx_graph")
    for twin in (graph, pickle.loads(pickle.dumps(graph))):
        for x in (X, OTHER):
            torch.testing.assert_close(twin(x), original.gru(original.block(x)))


def test_a_lifted_graph_that_calls_a_helper_and_a_layer(opened, original):
    lifted = opened("lifted_graph")
    for pure, state in (lifted, pickle.loads(pickle.dumps(lifted))):
        for x in (X, OTHER):
            torch.testing.assert_close(pure(*state.values(), x), original.gru(original.block(x)))


EXPORTED = {
    "api": "Capturer Outcome capture",
    "freezing": "Shapes frozen instrumented record_shapes",
    "graph": "Axes Call CaptureError Captured Location adopt capture copy_model declared_axes "
    "quiet seeded unavailable",
    "live": "Changes FileChange Note Run changes observe prepare",
    "passes": "FoldSizes LiftState Lifted NameConstants PassError Pipeline lift_state",
    "verification": "Comparison Options Probe Probes Report Result Verdict VerificationError "
    "Verifier compare derive_inputs verify",
}


@pytest.mark.parametrize("package", EXPORTED)
def test_the_names_that_a_released_package_exported(package):
    module = importlib.import_module(f"traceready.{package}")
    assert [name for name in EXPORTED[package].split() if not hasattr(module, name)] == []
    assert not hasattr(module, "no_such_name")


def test_a_prepared_model_keeps_its_patch():
    ready = torch.load(FORMATS[2] / "prepared_with_a_patch.pt", weights_only=False)
    original = stored_model.Net().eval()
    original.load_state_dict(ready.state_dict())
    assert ready.finish.__code__ is stored_patch.in_pairs.__code__
    assert [note.reason for note in changes(ready).patched] == ["in_pairs replaces in_pairs"]
    torch.testing.assert_close(ready(OTHER), original(OTHER))

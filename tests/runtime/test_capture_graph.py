import io
import pickle
import sys
import threading

import pytest
import torch
from torch import fx, nn
from torch.export import Dim, ExportedProgram

from traceready import TracereadyError
from traceready.runtime import (
    Call,
    CaptureError,
    adopt,
    capture_graph,
    copy_model,
    declared_axes,
    unavailable,
)
from traceready.targets import ALL_TARGETS, DEFAULT_TARGETS

KINDS = {
    "fx": fx.GraphModule,
    "trace": torch.jit.ScriptModule,
    "script": torch.jit.ScriptModule,
    "export": ExportedProgram,
    "onnx": torch.onnx.ONNXProgram,
}


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


class Options(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc = nn.Linear(4, 4)
        self.gain = nn.Parameter(torch.tensor(2.0))

    def forward(self, batch, mask=None, *, bias=None, double=False):
        y = self.gain * self.fc(batch["x"]) + sum(batch["more"])
        if mask is not None:
            y = y * mask
        if bias is not None:
            y = y + bias
        return y * 2 if double else y


def options_call(model, n):
    batch = {"x": torch.randn(n, 4), "more": [torch.randn(n, 4), torch.randn(n, 4)]}
    return Call.of(model, (batch,), {"bias": torch.randn(n, 4), "double": True})


def first(output):
    return output[0] if isinstance(output, list) else output


@pytest.mark.parametrize("target", ALL_TARGETS)
def test_gives_torchs_own_object_and_stays_dynamic_from_batch_one(target):
    if reason := unavailable(target):
        pytest.skip(reason)
    model = nn.Sequential(nn.Linear(4, 3), nn.ReLU()).eval()
    graph = capture_graph(model, target, Call.of(model, (torch.randn(1, 4),)), {"input": [0]})
    assert isinstance(graph.program, KINDS[target])
    assert adopt(graph.program, graph.example).target == target
    for x in (torch.randn(1, 4), torch.randn(5, 4)):
        torch.testing.assert_close(first(graph(x)), model(x))
        torch.testing.assert_close(first(graph.copy()(x)), model(x))


@pytest.mark.parametrize("target", DEFAULT_TARGETS)
def test_nested_keyword_plain_and_omitted_arguments(target):
    model = Options().eval()
    example, other = options_call(model, 2), options_call(model, 5)
    graph = capture_graph(model, target, example, {name: [0] for name in example.tensors})
    torch.testing.assert_close(first(other.apply(graph)), other.apply(model))
    if target != "onnx":
        assert graph.module.state_dict().keys() == model.state_dict().keys()


def test_fx_guards_the_arguments_that_it_made_concrete():
    model = Options()
    call = options_call(model, 2)
    graph = capture_graph(model, "fx", call).program
    with pytest.raises(AssertionError, match="valid only while `double` is True"):
        graph(*call.args, bias=call.kwargs["bias"], double=False)


def test_an_fx_graph_is_saved_without_traceready_and_keeps_the_checkpoint_keys():
    class Tables(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("saved", torch.ones(4))
            self.register_buffer("unsaved", torch.ones(4), persistent=False)
            self.plain = torch.ones(4)

        def forward(self, x):
            return x + self.saved + self.unsaved + self.plain

    graph = capture_graph(Tables(), "fx", Call.of(Tables(), torch.zeros(4)))
    assert list(graph.program.state_dict()) == list(graph.copy().program.state_dict()) == ["saved"]
    assert b"traceready" not in pickle.dumps(graph.program)


def test_a_saved_trace_with_keywords_is_called_like_the_model():
    model = Options().eval()
    call, file = options_call(model, 2), io.BytesIO()
    torch.jit.save(capture_graph(model, "trace", call).program, file)
    loaded = adopt(torch.jit.load(io.BytesIO(file.getvalue())), call)
    torch.testing.assert_close(call.apply(loaded), call.apply(model))


@pytest.mark.parametrize("target", ["fx", "trace", "export"])
def test_capturing_in_train_mode_updates_no_statistics(target):
    model = nn.Sequential(nn.BatchNorm1d(4))
    graph = capture_graph(model, target, Call.of(model, torch.randn(3, 4) + 5))
    for module in (model, graph.module):
        assert module.state_dict()["0.running_mean"].tolist() == [0] * 4


class Branches(nn.Module):
    def forward(self, x):
        return x if x.sum() > 0 else -x


@pytest.mark.parametrize("target", ["fx", "export", "onnx"])
def test_a_failure_names_the_line_and_the_module(target):
    model = nn.Sequential(nn.Identity(), nn.Sequential(Branches()))
    with pytest.raises(CaptureError) as caught:
        capture_graph(model, target, Call.of(model, torch.ones(3)))
    location = caught.value.location
    assert (location.path, location.module) == (__file__, "1.0")
    assert location.code == "return x if x.sum() > 0 else -x"


def test_a_failure_inside_torch_is_not_blamed_on_the_caller():
    model = nn.Linear(4, 4)
    with pytest.raises(CaptureError) as caught:
        capture_graph(model, "trace", Call.of(model, torch.ones(3)))
    assert caught.value.location is None


def test_a_missing_target_has_a_reason(monkeypatch):
    monkeypatch.delattr(torch.jit, "script", raising=False)
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    assert unavailable("script") == f"torch {torch.__version__} has no torch.jit.script"
    assert "pip install onnxruntime" in unavailable("onnx")
    with pytest.raises(TracereadyError, match="cannot capture for script"):
        capture_graph(nn.ReLU(), "script", Call.of(nn.ReLU(), torch.ones(3)))


def test_dynamic_shapes_in_each_of_exports_forms():
    model, n = Options(), Dim("n")
    call = options_call(model, 2)
    batch = {"x": {0: n}, "more": [(n, None), {0: n, 1: Dim.STATIC}]}
    collection = torch.export.ShapesCollection()
    for tensor in call.tensors.values():
        collection[tensor] = {0: n}
    by_name = {"batch": batch, "bias": {0: n}, "double": None}
    for spec in (by_name, (batch, {0: n}, None), collection):
        assert declared_axes(model, call, spec) == {name: {0: n} for name in call.tensors}
    with pytest.raises(TracereadyError, match="does not match the arguments"):
        declared_axes(model, call, {"nothing": {0: n}})


class Awkward(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc = nn.utils.weight_norm(nn.Linear(4, 4))
        self.cache = {"last": [self.fc.bias * 2]}
        self.lock = threading.Lock()
        self.head = lambda x: self.fc(x)

    def forward(self, x):
        return self.head(x)


def test_copies_what_deepcopy_refuses_and_unties_closures():
    model, x = Awkward(), torch.randn(2, 4)
    twin, before = copy_model(model), model(x)
    assert torch.equal(twin(x), before)
    twin.fc.bias.data += 1
    assert torch.equal(model(x), before)
    torch.testing.assert_close(twin(x), before + 1)
    assert twin.lock is model.lock


def test_a_copy_can_share_the_weights():
    model = nn.BatchNorm1d(4)
    twin = copy_model(model, share_weights=True)
    assert twin.weight is not model.weight
    assert twin.weight.data_ptr() == model.weight.data_ptr()
    assert twin.running_mean.data_ptr() != model.running_mean.data_ptr()

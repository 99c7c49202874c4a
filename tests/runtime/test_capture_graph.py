import sys
import threading

import pytest
import torch
from marks import for_targets
from small_models import Options, options_call
from stock import only_output, program_type
from torch import nn
from torch.export import Dim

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
from traceready.targets import ALL_TARGETS, DEFAULT_TARGETS, TARGETS


@for_targets(*ALL_TARGETS)
def test_gives_torchs_own_object_and_stays_dynamic_from_batch_one(target):
    model = nn.Sequential(nn.Linear(4, 3), nn.ReLU()).eval()
    graph = capture_graph(model, target, Call.of(model, (torch.randn(1, 4),)), {"input": [0]})
    assert isinstance(graph.program, program_type(target))
    assert adopt(graph.program, graph.example).target == target
    for x in (torch.randn(1, 4), torch.randn(5, 4)):
        torch.testing.assert_close(only_output(graph(x)), model(x))
        torch.testing.assert_close(only_output(graph.copy()(x)), model(x))


@for_targets(*DEFAULT_TARGETS)
def test_nested_keyword_plain_and_omitted_arguments(target):
    model = Options().eval()
    example, other = options_call(model, 2), options_call(model, 5)
    graph = capture_graph(model, target, example, {name: [0] for name in example.tensors})
    torch.testing.assert_close(only_output(other.apply(graph)), other.apply(model))
    if target != "onnx":
        assert graph.module.state_dict().keys() == model.state_dict().keys()


@for_targets("fx", "trace", "export")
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


@for_targets("trace", "export")
def test_a_failure_inside_torch_is_not_blamed_on_the_caller(target):
    model = nn.Linear(4, 4)
    with pytest.raises(CaptureError) as caught:
        capture_graph(model, target, Call.of(model, torch.ones(3)))
    assert caught.value.location is None


def test_a_missing_target_has_a_reason(monkeypatch):
    monkeypatch.delattr(torch.export, "export")
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    monkeypatch.setitem(TARGETS, "fx", TARGETS["fx"]._replace(backend="removed:Fx"))
    assert unavailable("export") == f"torch {torch.__version__} has no torch.export.export"
    assert "pip install onnxruntime" in unavailable("onnx")
    assert unavailable("fx") == "its backend is not installed"
    for target in ("fx", "export", "onnx"):
        with pytest.raises(TracereadyError, match=f"cannot capture for {target}"):
            capture_graph(nn.ReLU(), target, Call.of(nn.ReLU(), torch.ones(3)))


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

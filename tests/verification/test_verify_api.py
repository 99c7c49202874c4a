import copy
import itertools
import json
import pickle
import random
import re
import sys
from dataclasses import dataclass

import numpy
import pytest
import torch
from grading import ANY_TRACER, MISSING, QUICK_TARGETS, present
from marks import for_targets, on_target
from small_models import module
from torch import fx, nn
from torch.export import Dim

from traceready import TracereadyError, verify
from traceready.runtime import Call, capture_graph
from traceready.targets import ALL_TARGETS
from traceready.verification import VerificationError, compare, derive_inputs


def convnet():
    return nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(True), nn.Dropout())


class Tokens(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(20, 4)
        self.position = nn.Embedding(8, 4)

    def forward(self, ids, mask=None, scale=1.0):
        steps = torch.arange(ids.shape[1], device=ids.device)
        states = self.embed(ids) + self.position(steps)
        return {"states": states * mask.unsqueeze(-1) * scale, "best": states.argmax(-1)}


class Frozen(nn.Module):
    def forward(self, x):
        return x.reshape(len(x), -1)


class Checked(nn.Module):
    def forward(self, x):
        return x.view(int(x.shape[0]), x.shape[1], 1)


def tokens():
    return (torch.randint(3, 20, (2, 6)),), {"mask": torch.ones(2, 6, dtype=torch.int64)}


def test_a_sound_model_passes_everything_and_is_left_as_it_was():
    model, x = convnet(), torch.randn(2, 3, 8, 8, requires_grad=True)
    before, x_before = copy.deepcopy(model.state_dict()), x.clone()
    states = torch.get_rng_state(), random.getstate(), numpy.random.get_state()[1].tolist()
    targets = present(*ALL_TARGETS)
    report = verify(model, copy.deepcopy(model), (x,), targets=targets, gradients=True)
    assert report.verdicts == dict.fromkeys(["eager", *targets, "placement"], "ok")
    assert report.axes == {"input": (0, 2, 3)}
    assert 0 < report["onnx"].relative_error < 1e-4
    report.raise_on_failure()
    assert model.training
    assert compare(model.state_dict(), before, tolerance=0).equal
    assert torch.equal(x, x_before)
    assert all(tensor.grad is None for tensor in (x, *model.parameters()))
    assert torch.equal(torch.get_rng_state(), states[0])
    assert (random.getstate(), numpy.random.get_state()[1].tolist()) == states[1:]


def test_train_mode_has_no_false_alarm():
    report = verify(
        convnet(),
        (torch.randn(2, 3, 8, 8),),
        targets=QUICK_TARGETS,
        mode="train",
        gradients=True,
    )
    assert report.ok, report


def test_keywords_integers_and_dict_outputs():
    args, kwargs = tokens()
    report = verify(Tokens(), args, kwargs | {"scale": 2.0})
    assert report.ok, report
    assert report.axes == {"ids": (0, 1), "mask": (0, 1)}


def test_derived_inputs_stay_valid_and_vary():
    model = Tokens()
    example = Call.of(model, *tokens())
    calls = [probe.call for probe in derive_inputs(model, example).inputs]
    ids = [call.args[0] for call in calls]
    assert all(example.args[0].min() <= t.min() and t.max() <= example.args[0].max() for t in ids)
    assert all(call.args[0].shape == call.kwargs["mask"].shape for call in calls)
    assert {len(t) for t in ids} >= {2, 4, 5}
    assert {t.shape[1] for t in ids} - {6}
    assert any(not call.kwargs["mask"].all() for call in calls)
    assert len(derive_inputs(model, example, limit=2).inputs) == 3


def test_declared_dims_bound_the_inputs():
    model, x = nn.ReLU(), torch.randn(4, 6, 5)
    shapes = {"input": {0: Dim("n", min=2, max=5), 1: 2 * Dim("half", max=8)}}
    report = verify(model, (x,), targets="export", dynamic_shapes=shapes)
    assert report.ok, report
    assert report.axes == {"input": (0, 1)}


@for_targets("trace", "export")
def test_static_passes_only_with_fixed_shapes(target):
    x = torch.randn(2, 4)
    report = verify(Checked(), (x,), targets=target)
    assert report[target].verdict == "static"
    assert report[target].fixed_axes == {"x": (0,)}
    assert not report.ok
    assert verify(Checked(), (x,), targets=target, fixed_shapes=True).ok
    assert verify(Checked(), (x,), targets=target, dynamic={"x": [1]}).ok


@pytest.mark.parametrize(
    ("target", "model"),
    [on_target("trace", Frozen()), ("fx", module(lambda self, x: x + torch.randn(4)))],
)
def test_wrong_does_not_pass_with_fixed_shapes(target, model):
    report = verify(model, (torch.randn(2, 4),), targets=target, fixed_shapes=True)
    assert report[target].verdict == "wrong"
    assert not report.ok


@for_targets("trace", "export")
def test_own_inputs_find_what_derived_ones_cannot(target):
    class Rare(nn.Module):
        def forward(self, x):
            return x * {"n=37": 2}.get(f"n={x.shape[0]}", 1)

    x = torch.randn(2, 4)
    assert verify(Rare(), (x,), targets=target).ok
    report = verify(Rare(), (x,), targets=target, inputs=[(torch.randn(37, 4),)])
    assert "your input 1 (x=37x4)" in report[target].detail


@for_targets(*ALL_TARGETS)
def test_a_graph_that_is_captured_already(target):
    model, x = convnet().eval(), torch.randn(2, 3, 8, 8)
    graph = capture_graph(model, target, Call.of(model, x), {"input": [0, 2, 3]}).program
    assert verify(model, graph, (x,)).verdicts == {target: "ok"}
    assert verify(model, graph, (x,), weights="own").ok  # The first run perturbed only a copy.
    model[0].weight.data[0] *= -1
    assert verify(model, graph, (x,)).verdicts == {target: "wrong"}


def test_the_first_diverging_node_of_a_given_graph():
    class Net(nn.Module):
        def forward(self, x):
            return x.sin().relu().cos()

    graph = fx.symbolic_trace(Net())
    graph.graph.find_nodes(op="call_method", target="relu")[0].target = "tanh"
    graph.recompile()
    assert verify(Net(), graph, (torch.randn(2, 4),))["fx"].clues[0].node == "relu"


def test_a_changed_state_dict_is_wrong():
    original = nn.Linear(4, 4)
    candidate = copy.deepcopy(original)
    candidate.register_buffer("table", torch.ones(1))
    result = verify(original, candidate, (torch.randn(2, 4),), targets=[])["eager"]
    assert (result.verdict, result.detail) == ("wrong", "state_dict['table'] is extra")


def test_a_checkpoint_goes_into_both_models(tmp_path):
    a, b, x = nn.Linear(4, 4), nn.Linear(4, 4), torch.randn(2, 4)
    torch.save({"state_dict": nn.Linear(4, 4).state_dict()}, tmp_path / "good.pt")
    torch.save(nn.Linear(4, 4), tmp_path / "pickle.pt")
    torch.save(nn.Linear(4, 5).state_dict(), tmp_path / "other.pt")
    assert not verify(a, b, (x,), targets=[]).ok
    assert verify(a, b, (x,), targets=[], checkpoint=tmp_path / "good.pt").ok
    for name, message in [
        ("pickle", "weights_only"),
        ("other", "does not fit"),
        ("no", "cannot load"),
    ]:
        with pytest.raises(TracereadyError, match=message):
            verify(a, b, (x,), checkpoint=tmp_path / f"{name}.pt")


def test_tolerance():
    class Scale(nn.Module):
        def __init__(self, gain):
            super().__init__()
            self.gain = gain

        def forward(self, x):
            return x * self.gain

    pair = Scale(1.0), Scale(1.001), (torch.randn(2, 4),)
    assert not verify(*pair, targets=[]).ok
    assert verify(*pair, targets=[], tolerance=0.01).ok


def test_the_originals_own_rounding_is_no_alarm():
    class Cancels(nn.Module):
        def __init__(self, reordered):
            super().__init__()
            self.reordered = reordered

        def forward(self, x):
            a, b = x[:, 0] + 3e3, x[:, 1] + 3e3
            return a * 1.1 - b * 1.1 if self.reordered else (a - b) * 1.1

    x = torch.randn(64, 2) + 3e3
    pair = Cancels(False), Cancels(True), (x,)
    assert not verify(*pair, targets=[], samples=0, tolerance=1e-5).ok
    report = verify(*pair, targets=[], samples=0)
    assert report.ok, report
    assert "own rounding" in report["eager"].notes[0]


def test_a_model_that_is_not_deterministic_is_inconclusive():
    counter = itertools.count()

    class Drifts(nn.Module):
        def forward(self, x):
            return x + next(counter) ** 3

    result = verify(Drifts(), (torch.randn(2, 4),), targets=ANY_TRACER)[ANY_TRACER]
    assert result.verdict == "inconclusive"
    assert "not deterministic" in result.detail


def test_a_skipped_target_never_counts_as_passed(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    model, x = nn.Linear(4, 4), torch.randn(2, 4)
    report = verify(model, (x,))
    assert report["onnx"].verdict == "skipped"
    assert f"Passed. Not run: {'trace, ' * bool(MISSING)}onnx." in str(report)
    assert not verify(model, (x,), targets="fx,onnx").ok
    assert not verify(model, (x,), targets=[]).ok


@pytest.mark.parametrize(("target", "verdict"), [on_target("trace", "wrong"), ("export", "static")])
def test_the_report_as_table_json_and_error(target, verdict):
    report = verify(Frozen(), (torch.randn(2, 4),), targets=target)
    data = json.loads(report.to_json())
    assert (data["ok"], data["results"][0]["verdict"]) == (False, verdict)
    assert data["results"][0]["clues"][0]["location"]["path"] == __file__
    with pytest.raises(VerificationError, match=r"return x.reshape\(len\(x\), -1\)") as caught:
        report.raise_on_failure()
    assert pickle.loads(pickle.dumps(caught.value)).report == report


def test_compare_looks_inside_any_object():
    class Cache:
        def __init__(self, keys):
            self.layers, self.owner, self.kind = [{"keys": keys}], self, Cache

    @dataclass
    class Output:
        logits: torch.Tensor
        cache: Cache

    x = torch.randn(3)
    assert compare(Output(x, Cache(x)), Output(x.clone(), Cache(x.clone()))).equal
    different = compare(Output(x, Cache(x + 1)), Output(x, Cache(x)))
    assert different.differences[0].name == "output.cache.layers[0]['keys']"
    assert not compare(x.numpy() + 1, x.numpy()).equal
    assert not compare(torch.tensor([1.0, torch.nan]), torch.tensor([1.0, 2.0])).equal


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        (("model", (torch.ones(4),)), {}, "expected a torch.nn.Module, got str"),
        ((nn.Linear(4, 4),), {}, "needs example arguments"),
        ((nn.Linear(4, 4), 5, (torch.ones(4),)), {}, "candidate must be a Module"),
        ((nn.Linear(4, 4), (torch.ones(5),)), {}, r"rejects the example \(input=5\)"),
        ((nn.Linear(4, 4, device="meta"), (torch.ones(4),)), {}, "on the meta device"),
        ((nn.Linear(4, 4), (torch.ones(4),)), {"inputs": [(torch.ones(5),)]}, "your input 1"),
        ((nn.ReLU(), (torch.ones(4),)), {"targets": "tvm"}, "unknown target 'tvm'"),
        ((nn.ReLU(), (torch.ones(4),)), {"target": "fx"}, "unknown option 'target'"),
        ((nn.ReLU(), (torch.ones(4),)), {"dynamic": {"y": [0]}}, "no tensor input is named 'y'"),
        ((nn.ReLU(), (torch.ones(4),)), {"dynamic": {"input": [1]}}, "no axis 1"),
        ((nn.ReLU(), (torch.ones(4),)), {"dynamic": "all"}, "dynamic must be"),
        ((nn.ReLU(), (torch.ones(4),)), {"device": "tpu"}, "unknown device 'tpu'"),
        ((nn.ReLU(), (torch.ones(4),)), {"device": "cuda:99"}, "but torch finds"),
        ((nn.ReLU(), (torch.ones(4),)), {"tolerance": -1}, "tolerance must be"),
    ],
)
def test_bad_input(arguments, options, message):
    with pytest.raises(TracereadyError, match=message):
        verify(*arguments, **options)


def test_a_graph_does_not_pass_for_targets_that_did_not_run():
    model, x = nn.Linear(4, 4), torch.randn(2, 4)
    report = verify(model, fx.symbolic_trace(model), (x,), targets="fx,export")
    assert report.verdicts == {"fx": "ok", "export": "skipped"}
    assert not report.ok
    assert verify(model, fx.symbolic_trace(model), (x,), targets="fx").ok


def test_absent_gradients_are_not_called_compared():
    class Best(nn.Module):
        def forward(self, x):
            return x.argmax(1)

    report = verify(Best(), (torch.randn(8, 4),), targets="fx", gradients=True)
    assert "no gradient could be compared" in str(report)


@pytest.mark.torchscript
@pytest.mark.parametrize(
    ("result", "reason"),
    [
        (lambda x: {"y": x, "none": None}, "output 1 of traced region cannot be"),
        (lambda x: (x, object()), "Could not infer type|Only tensors"),
    ],
)
def test_the_reason_is_not_lost_behind_a_printed_result(result, reason):
    class Odd(nn.Module):
        def forward(self, x):
            return result(x + 1)

    assert re.search(
        reason, verify(Odd(), (torch.randn(2, 3, 4),), targets="trace")["trace"].detail
    )


def test_a_lazy_model_must_have_run():
    with pytest.raises(TracereadyError, match="lazy parameters: call it once"):
        verify(nn.LazyLinear(3), (torch.randn(2, 4),))

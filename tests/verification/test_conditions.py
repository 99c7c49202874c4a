"""`verify` finds what a graph needs of its inputs, tries both sides, and says so."""

import json

import pytest
import torch
from grading import ANY_TRACER, load, present
from marks import for_targets
from torch import nn
from torch.export import Dim

from traceready import prepare, verify

pytestmark = pytest.mark.sampled

SOURCE = """
import torch
from torch import nn
import torch.nn.functional as F


class Model(nn.Module):
    def forward(self, x):
        {}
        return x.sin()
"""
IMAGE = torch.randn(2, 3, 12, 16)


def model_with(*lines):
    return load(SOURCE.format("\n        ".join(lines))).Model().eval()


def checked(model, *candidate, target=ANY_TRACER, x=IMAGE, **options):
    options = {"dynamic": {"x": (0, 2, 3)}} | options
    return verify(model, *candidate, (x,), targets=target, placement=False, **options)


def limits(result):
    return {condition.text for condition in result.conditions if condition.is_limit}


@for_targets("fx", "trace", "export")
def test_a_condition_has_words_a_line_and_an_origin(target):
    model = model_with("if x.shape[2] // 3 < 3:", "    x = x.sort()[0]")
    report = checked(model, prepare(model, (IMAGE,)), target=target)
    assert report[target].verdict == "static"
    (condition,) = (one for one in report[target].conditions if one.origin == "test")
    assert (condition.text, condition.expression) == ("height >= 9", "x.shape[2] >= 9")
    assert condition.location.code == "if x.shape[2] // 3 < 3:"
    assert f"valid only while height >= 9 ({condition.location.path.split('/')[-1]}:9)" in str(
        report
    )
    stored = json.loads(report.to_json())["results"][-1]["conditions"]
    assert ("height >= 9", "test", 9) in [
        (c["text"], c["origin"], c["location"]["line"]) for c in stored if c["location"]
    ]


def test_a_declared_axis_keeps_its_name_and_its_range():
    model, x = model_with("if x.shape[1] > 900:", "    x = x + 1"), torch.randn(2, 6)
    shapes = ({1: Dim("tokens", max=900)},)
    report = checked(model, target="export", x=x, dynamic="auto", dynamic_shapes=shapes)
    assert report.ok and "tokens <= 900" in {one.text for one in report["export"].conditions}


@pytest.mark.torchscript
@pytest.mark.parametrize(
    ("test", "valid"),
    [
        ("len(x) > 300", "batch <= 300"),
        ("x.size(0) == 1", "batch != 1"),
        ("x.shape[3] == 777", "width != 777"),
        ("x.shape[3] in (224, 384)", "width != 224"),
        ("F.max_pool2d(x, 2, ceil_mode=True).shape[2] >= 100", "height <= 198"),
        ("x.shape[2] * x.shape[3] > 4096", "height <= 256, as in x=2x3x256x16"),
        ("x.shape[2] > 40 and x.shape[3] > 90", "width <= 90, as in x=2x3x41x90"),
        ("len(x[0, 0].T) > 60", "width <= 60"),
        ("(lambda t: t.shape[2])(x) > 3000", None),
        ("min(x.shape[2:]) > 60", None),
        ("x.shape[3] % 37 == 0", None),
    ],
)
def test_the_other_side_of_a_test_is_found(test, valid):
    result = checked(model_with(f"if {test}:", "    x = x + 1"), target="trace")["trace"]
    assert result.verdict == "wrong" and test in result.location.code
    assert valid is None or valid in limits(result)


def test_a_size_that_the_model_takes_only_in_steps():
    steps = "x = x.unflatten(3, (-1, 16))"
    model = model_with(steps, "x = x + 1 if x.shape[3] > 50 else x")
    result = checked(model, model_with(steps), target=[])["eager"]
    assert result.verdict == "wrong" and "x=2x3x12x816" in result.detail
    if ANY_TRACER == "trace":  # Export raises at a smaller size first.
        assert "x=2x3x12x816" in checked(model)["trace"].detail


def test_a_threshold_that_only_the_candidate_has():
    candidate = model_with("x = x + 1 if x.shape[2] >= 500 else x")
    assert checked(model_with("pass"), candidate, target=[])["eager"].verdict == "wrong"


def test_a_bound_that_is_off_by_one():
    original, candidate = (
        model_with(f"x = x + 1 if x.shape[2] {op} 50 else x") for op in (">", ">=")
    )
    assert "x=2x3x50x16" in checked(original, candidate, target=[])["eager"].detail


@for_targets("trace", "export", "onnx")
def test_size_one_is_always_tried(target):
    model = model_with("x = x.squeeze()", "x = x + x.ndim")
    result = checked(model, target=target)[target]
    assert result.verdict == "wrong" and "a size of 1" in result.detail


def test_what_only_an_operator_rules_out_is_ok_and_stated():
    model = nn.Sequential(nn.Conv2d(3, 4, 3, 4, 1), nn.BatchNorm2d(4))
    report = verify(model, (IMAGE,), targets="export", placement=False)
    assert report.ok and {"height >= 5", "width >= 5"} <= limits(report["export"])


def test_arms_that_no_input_reached_are_listed():
    model = model_with(
        "if x.shape[2] > 100:",
        "    x = x + 1",
        "if x.sin().max() > 2:",
        "    x = x * 0",
        "if x.shape[1] != 3:",
        "    raise ValueError",
    )
    report = checked(model, model, target=[])
    assert [(arm.test, arm.outcome) for arm in report.unreached] == [("x.sin().max() > 2", True)]
    assert "No input reached these branches" in str(report) and report.to_dict()["unreached"]


def test_watching_runs_none_of_the_models_code():
    model = model_with("self.calls.append(1)", "x = x + 1 if self.calls.pop() > x.shape[2] else x")
    model.calls = []
    assert checked(model, model, target=[]).ok


@pytest.mark.torchscript
def test_a_side_that_is_too_large_to_try_does_not_pass_without_a_guard(monkeypatch):
    monkeypatch.setattr("traceready.verification.rays.MOST_PEAK", 0)
    model = model_with("if x.shape[2] > 5000:", "    x = x + 1")
    report = checked(model, target="trace,export")
    assert report.verdicts == {"trace": "inconclusive", "export": "ok"}
    assert all("too much memory or time" in " ".join(result.notes) for result in report)
    assert "height <= 5000" in limits(report["export"])


@pytest.mark.parametrize("error", ["MemoryError()", 'RuntimeError("can\'t allocate memory")'])
def test_running_out_of_memory_is_no_rejection(error):
    model = model_with("if len(x) > 2:", f"    raise {error}")
    result = checked(model, target="export", dynamic="batch")["export"]
    assert result.verdict == "inconclusive" and "ran out of memory" in result.detail


class Decoder(nn.Module):
    def forward(self, new, past, mask):
        keys = torch.cat([past, new], 1)
        scores = new @ keys.transpose(1, 2) + mask[:, None, : keys.shape[1]].log()
        return scores.softmax(-1) @ keys


@pytest.mark.parametrize("new", [1, 3])
def test_a_mask_over_past_and_new_tokens_stays_tied(new):
    args = torch.randn(2, new, 16), torch.randn(2, 7, 16), torch.ones(2, 7 + new, dtype=torch.long)
    past = Dim("past", max=500)
    shapes = {"new": None, "past": {1: past}, "mask": {1: past + new}}
    stock = torch.export.export(Decoder(), args, dynamic_shapes=shapes)
    assert verify(Decoder(), stock, args, dynamic={"past": [1], "mask": [1]}).ok
    report = verify(Decoder(), args, targets=present("trace", "export", "onnx"), placement=False)
    assert report.ok and 1 in report.axes["past"] and 1 in report.axes["mask"], report


@pytest.mark.torchscript
def test_a_sum_that_holds_by_chance_hides_nothing():
    class Model(nn.Module):
        def forward(self, a, b, c):
            return (
                a.sum(1)
                + b.sum(1)
                + c[:, : torch.cat([a, b], 1).shape[1]].sum(1) * self.extra(a, b, c)
            )

        def extra(self, a, b, c):
            return len(str(int(c.shape[1] - a.shape[1] - b.shape[1]) * 10))

    args = torch.randn(2, 3), torch.randn(2, 4), torch.randn(2, 7)
    assert verify(Model(), args, targets="trace")["trace"].verdict == "wrong"


@pytest.mark.torchscript
@pytest.mark.parametrize(
    "line",
    [
        "x = x * 2 if any(n > 500 for n in x.shape) else x",
        "x = x / min(length(x), 500)",
        "x = x * 2 if length(x) > 500 else x",
        "x = torch.cat([x[:, i : i + 512].cumsum(1) for i in range(0, length(x), 512)], 1)",
        "x = x * 2 if x[:, 512:].numel() > 0 else x",
        "x = x * (1 + int(x.shape[1] * 0.002))",
        "x = x * 2 if x.shape[1] in {512, 777} else x",
        "x = x * {777: 2}.get(x.shape[1], 1)",
        "x = x.sum(1) if x.shape[1] else x",
        "x = torch.cat([one.cumsum(1) for one in torch.split(x.relu(), 512, dim=1)], 1)",
    ],
)
def test_a_test_that_no_ordinary_input_hints_at_is_turned(line):
    model = model_with("def length(x): return x.shape[1]", line)
    assert not checked(model, x=torch.randn(2, 8), dynamic="auto").ok


@pytest.mark.torchscript
def test_a_side_that_samples_leaves_out_does_not_pass():
    report = checked(model_with("x = x * 2 if x.shape[2] > 3000 else x"), samples=3)
    assert report["trace"].verdict == "inconclusive"
    assert "height <= 3000" in str(report) and "`samples` allows no more" in str(report)


@pytest.mark.parametrize("dtype", [torch.bool, torch.int64, torch.float32])
def test_a_test_for_no_rows_is_turned_beside_a_mask(dtype):
    class Model(nn.Module):
        def forward(self, x, mask):
            return x * mask if x.shape[0] > 0 else x.sum()

    args = torch.randn(3, 4), torch.ones(3, 4).tril().to(dtype)
    report = verify(Model(), args, targets="export", placement=False)
    assert report["export"].verdict == "wrong"
    assert "x=0x4" in str(report)

"""`verify` and `prepare` find inputs that take each arm of a branch on tensor contents."""

import pytest
import torch
from grading import load
from marks import for_targets

from traceready import prepare, verify
from traceready.preparation.comparing import Comparer
from traceready.preparation.observing import observe
from traceready.runtime import Call
from traceready.verification import steering

pytestmark = pytest.mark.sampled

SOURCE = """
import torch
from torch import nn
import torch.nn.functional as F


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.gate = nn.Linear(8, 4)
        self.gain = nn.Parameter(torch.ones(()))

    def forward(self, x, mask, ids):
        y = x.tanh() * self.gain
        {}
        return y
"""
GENERATOR = torch.Generator().manual_seed(0)
ARGS = (
    torch.randn(3, 8, generator=GENERATOR),
    torch.tensor([True, False, True]),
    torch.tensor([5, 9, 7]),
)


def model_with(*lines):
    torch.manual_seed(0)
    return load(SOURCE.format("\n        ".join(lines))).Model().eval()


def in_eager(original, candidate, **options):
    return verify(original, candidate, ARGS, targets=[], placement=False, dynamic="none", **options)


RARE = {
    "far": "x.abs().max() > 1e5",
    "window": "20 < x.abs().mean() < 24",
    "narrow": "(x.mean() - 0.7).abs() < 0.01",
    "number": "20 < x.abs().mean().item() and x.abs().mean().item() < 24",
    "direction": "self.gate(5 * F.normalize(x)).softmax(-1)[:, 2].min() > 0.6",
    "zeros": "not x.any()",
    "all": "mask.all()",
    "none": "not mask.any()",
    "single": "mask.sum() == 1",
    "marker": "(ids == -100).any()",
    "both": "mask.all() and x.abs().mean() > 30",
    "empty": "x[x.abs() > 1e-4].numel() == 0",
}


@pytest.mark.parametrize("test", RARE.values(), ids=RARE)
def test_a_fault_in_a_rare_arm_is_found(test):
    original = model_with(f"if {test}:", "    y = y + 1")
    report = in_eager(original, model_with())
    assert report["eager"].verdict == "wrong"
    assert not [arm for arm in report.unreached if not arm.text]


def test_a_branch_that_only_the_candidate_has_is_searched_too():
    candidate = model_with("if 20 < x.abs().mean() < 24:", "    y = y + 1")
    assert in_eager(model_with(), candidate)["eager"].verdict == "wrong"


def test_a_number_that_was_taken_out_earlier():
    original = model_with("level = x.abs().mean().item()", "y = y + 1 if 20 < level < 24 else y")
    assert in_eager(original, model_with())["eager"].verdict == "wrong"


def test_gradients_are_compared_in_each_arm():
    original, candidate = (
        model_with("if 20 < x.abs().mean() < 24:", f"    y = y + {gain}")
        for gain in ("self.gain", "self.gain.detach()")
    )
    assert "gradient of gain" in in_eager(original, candidate)["eager"].detail


@pytest.mark.parametrize("turns", [0, 1, 2])
@pytest.mark.parametrize(
    "loop",
    [
        ("while x.abs().max() > 3e-6:", "    x, n = x / 2, n + 1"),
        ("for _ in range(int(x.abs().max() * 3e-3)):", "    n += 1"),
    ],
    ids=["while", "range"],
)
def test_a_loop_takes_no_turn_one_and_many(loop, turns):
    original = model_with("n = 0", *loop)
    candidate = model_with("n = 0", *loop, f"y = y + float(min(n, 2) == {turns})")
    report = in_eager(original, candidate)
    assert report["eager"].verdict == "wrong" and not report.unreached


def test_an_endless_loop_and_a_huge_tensor_are_given_up():
    model = model_with(
        "while x.abs().max() == 0 or x.sin().max() > 2:",
        "    y = y + 1",
        "y = y + torch.zeros(int(x.abs().max()), int(x.abs().max())).sum()",
    )
    assert steering.other_arms(model, [Call.of(model, ARGS)], steering.Effort()) == []


def test_a_test_that_no_value_can_turn_costs_no_search(monkeypatch):
    model = model_with("if x.new_ones(len(x)).sum() > 99 or self.gain.item() > 9:", "    y = y + 1")
    runs, watch = [], steering.watch
    monkeypatch.setattr(steering, "watch", lambda *args: runs.append(1) or watch(*args))
    steering.other_arms(model, [Call.of(model, ARGS)], steering.Effort())
    assert len(runs) == 1


def test_values_are_followed_through_views_and_numbers():
    for lines in (["z[:1].copy_(x.abs().mean())"], ["z[0] = x.abs().mean().item()"]):
        original = model_with("z = torch.zeros(2)", *lines, "y = y + 1 if 20 < z.sum() < 24 else y")
        assert in_eager(original, model_with())["eager"].verdict == "wrong"


def test_an_input_that_gives_nan_is_not_used():
    model = model_with("if not x.any():", "    y = y / x")
    assert [arm.test for arm in in_eager(model, model).unreached] == ["not x.any()"]


def test_each_outcome_that_was_missed_is_named():
    model = model_with(
        "y = y + 1 if x.sin().max() > 2 else y",
        "y = y + x[x.sin() < 2].sum()",
        "y = torch.cond(x.cos().max() > 2, torch.sin, torch.cos, (y,))",
        "assert x.sin().max() < 2",
    )
    missed = [(arm.location.line, arm.text) for arm in in_eager(model, model).unreached]
    assert sorted(missed) == [
        (15, "went one way only"),
        (16, "never selected just one"),
        (16, "never selected nothing"),
        (17, "went one way only"),
    ]


def test_an_arm_that_samples_leaves_out_counts_as_unreached():
    model = model_with("if 20 < x.abs().mean() < 24:", "    y = y + 1")
    report = in_eager(model, model, samples=1)
    assert len(report.inputs) == 2 and [arm.outcome for arm in report.unreached] == [True]


@for_targets("export", "onnx")
def test_a_graph_is_compared_in_each_arm_of_cond(target):
    def with_arm(arm):
        test = "(x.abs().mean() - 22).abs() < 2"
        return model_with(f"y = torch.cond({test}, lambda y: {arm}, torch.cos, (y,))")

    options = {"targets": target, "placement": False, "eager": False, "dynamic": "none"}
    assert verify(with_arm("y + 1"), ARGS, **options).ok
    assert verify(with_arm("y + 1"), with_arm("y + 2"), ARGS, **options)[target].verdict == "wrong"


@pytest.mark.parametrize("is_small", [True, False])
def test_prepare_compares_on_each_arm(is_small):
    model = model_with("if x.abs().mean() > 3 and x.abs().mean() < 20:", "    y = y + 1")
    run = observe(model, Call.of(model, ARGS))
    run.example.is_small = is_small
    comparer, other = Comparer(model, run), model_with()
    assert comparer.on_example(other) is None
    assert comparer.on_other_inputs(other) and comparer.on_other_arms(other)
    assert comparer.in_training(other)


def test_prepare_searches_only_if_contents_are_read(monkeypatch):
    monkeypatch.setattr(steering, "watch", None)
    prepare(model_with("y = y / len(x)"), ARGS, targets="fx")


@pytest.mark.parametrize(
    "lines",
    [
        ["if not self.training and x.sin().max() > 2:", "    y = -y"],
        ["if x.mean() > 0.5 or x.sin().max() > 2:", "    y = -y"],
        [
            "if x.sin().max() > 2:",
            "    if self.gain > 0:",
            "        return -y",
            "    raise KeyError",
        ],
    ],
)
def test_no_unreached_arm_goes_unsaid(lines):
    model = model_with(*lines)
    assert any("x.sin()" in arm.test for arm in in_eager(model, model).unreached)

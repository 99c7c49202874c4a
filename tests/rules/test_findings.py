"""A finding is true, and a default fix is one that a maintainer would have written."""

import textwrap

import pytest
import torch
from grading import load, reference, verdict

from traceready import rewrite

TEMPLATE = """\
import math

import numpy as np
import torch
from torch import nn


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.qkv, self.conv = nn.Linear(8, 24), nn.Conv1d(4, 6, 1)
        self.register_buffer("total", torch.zeros(()))
        self.heads, self.seen, self.last = 2, [], None

    def forward(self, x):
"""
HEADS = "b, t, c = x.shape\nq, k, v = self.qkv(x).chunk(3, -1)\n"


def model(body):
    return TEMPLATE + textwrap.indent(body, " " * 8) + "\n"


def rules_in(body, **options):
    return {finding.rule for finding in rewrite(model(body), **options).findings}


@pytest.mark.parametrize(
    ("start", "size", "is_constant"),
    [
        (HEADS, "c", True),
        (HEADS, "t", False),
        (HEADS, "k.size(-1)", True),
        (HEADS + "k = k.view(b, t, 2, c // 2).transpose(1, 2)\n", "k.size(-1)", True),
        (HEADS + "k = k.view(b, t, self.heads, -1).transpose(1, 2)\n", "k.shape[3]", True),
        (HEADS + "k = k.view(b, t, 2, c // 2).transpose(1, 3)\n", "k.size(-1)", False),
        (HEADS + "k = k.reshape(b, t, 2, 4).permute(0, 2, 3, 1)\n", "k.size(-1)", False),
        (HEADS + "k = k.reshape(b, -1)\n", "k.size(-1)", False),
        ("y = self.conv(x.transpose(1, 2)[:, :4]).relu()\n", "y.size(1)", True),
        ("y = self.conv(x.transpose(1, 2)[:, :4]).relu()\n", "y.size(2)", False),
    ],
)
def test_a_size_is_reported_just_if_it_varies(start, size, is_constant):
    body = f"{start}return x.sum() / math.sqrt({size})"
    assert ("math-of-size" not in rules_in(body)) == is_constant
    measure = load(model(f"{start}return {size}")).Model()
    assert (measure(torch.ones(2, 3, 8)) == measure(torch.ones(3, 5, 8))) == is_constant


@pytest.mark.parametrize(
    ("body", "is_state"),
    [
        ("self.total += x.sum()\nreturn x + self.total", True),
        ("self.total.add_(1)\nreturn x + self.total", True),
        ("self.seen.append(x)\nreturn torch.stack(self.seen).sum(0)", True),
        ("y = x if self.last is None else x + self.last\nself.last = y\nreturn y", True),
        ("self.last = x * 2\nreturn self.last", False),
        ("self.last = x\nself.last = self.last + 1\nreturn self.last", False),
        ("self.total = self.total.to(x.device)\nreturn x + self.total", False),
        ("self.total.zero_()\nself.total += x.sum()\nreturn x + self.total", False),
        ("self.seen.append(x)\nreturn x", False),
        ("if self.training:\n    self.total += 1\nreturn x + self.total", False),
        ("if self.last is None:\n    self.last = 2\nreturn x + self.last", False),
    ],
)
def test_state_is_reported_just_if_a_second_call_differs(body, is_state):
    findings = [one for one in rewrite(model(body)).findings if one.rule == "state-in-forward"]
    assert any("fx" in one.silent for one in findings) == is_state
    built, x = load(model(body)).Model().eval(), torch.ones(2)
    assert built(x).clone().equal(built(x)) != is_state


def test_random_numbers_for_training_alone_are_not_reported():
    draw = "chance = np.random.rand()\nif {}chance < 0.1:\n    x = x * 2\nreturn x"
    assert "python-random" in rules_in(draw.format(""))
    assert "python-random" not in rules_in(draw.format("self.training and "))


@pytest.mark.parametrize(
    ("targets", "is_reported"), [(None, True), ("all", True), ("script", True), ("fx,onnx", False)]
)
def test_window_annotations_are_left_out_for_targets_that_they_cannot_help(targets, is_reported):
    source = "def forward(x, window_size=2):\n    return x.view(-1, window_size)\n"
    findings = rewrite(source, targets=targets, select="window-size-annotation").findings
    found = [one.targets for one in findings]
    assert found == [("script",)] * is_reported


@pytest.mark.parametrize(
    ("body", "wanted"),
    [
        ("t, b, *_ = x.size()\nreturn x.view(t * b, -1)", "t, b = x.size()[:2]\n        return"),
        ("a, b = x[0], x[1]\na, b = map(self.qkv, (a, b))\nreturn a + b", "self.qkv(a), self"),
        ("if x.abs().max() > 3:\n    x = x / x.abs().max()\nreturn x", "applies = peak > 3"),
    ],
)
def test_a_fix_is_spelled_plainly(body, wanted):
    code = rewrite(model(body), targets="all", unsafe_fixes=True).code
    assert wanted in code
    inputs = [(torch.randn(2, 3, 8),), (9 * torch.randn(3, 2, 8),)]
    assert verdict(reference(load(model(body)).Model, inputs), load(code).Model, "fx") == "ok"


def test_a_list_as_the_default_gets_a_true_type():
    source = model("return x").replace("(self):", "(self, window_size=[0, 0]):")
    code = rewrite(source).code
    assert "window_size: Sequence[int] = [0, 0]" in code
    assert load(code).Model()(1) == 1


def test_a_helper_that_only_prevents_an_error_waits_for_its_target():
    source = model("y = x.relu()\ny[:, 0] = 1\nreturn y")
    (left,) = rewrite(source).remaining
    assert left.fix is None and left.remedy.endswith("`fix --target fx`")
    fixed = load(rewrite(source, targets="fx").code).Model()
    assert torch.fx.symbolic_trace(fixed)(torch.zeros(1, 2)).tolist() == [[1, 0]]


def test_a_fix_for_a_target_that_still_raises_waits_for_that_target():
    check = "assert x.dim() == 2\n"
    assert rewrite(model(f"{check}return x")).fixed
    blocked = model(f"{check}while x.sum() > 1:\n    x = x / 2\nreturn x")
    assert not rewrite(blocked).fixed and rewrite(blocked, targets="fx").fixed


@pytest.mark.parametrize(
    "fault",
    [
        "part = y[:, :2]\npart *= 3",
        "same = y\nsame += 1",
        "torch.nn.functional.relu(y, inplace=True)",
        "if isinstance(y, torch.Tensor):\n    y = y * 2",
        "y = y[:, torch.randperm(8)]",
        "y = y * np.random.uniform(1, 2)",
        "self.total.data.mul_(0.5).add_(1)\ny = y + self.total",
        "total = self.total\ntotal += 1\ny = y + total",
        "y = y + getattr(self.conv, 'mark', 0)\nself.conv.mark = 1 + len(self.seen)",
        "if self.last is None:\n    self.last = y.mean()\ny = y - self.last",
        "if self.heads:\n    self.heads = False\n    y = y * 2",
    ],
)
def test_a_fix_does_not_turn_an_error_under_fx_into_a_wrong_result(fault):
    source = model(f"y = x.view(len(x), -1) * 2\n{fault}\nreturn y")
    before, after = load(source).Model, load(rewrite(source).code).Model
    original = reference(before, [(torch.randn(2, 8),), (torch.randn(3, 8),)])
    assert verdict(original, before, "fx") == "fails"
    assert verdict(original, after, "fx") in ("fails", "ok")


@pytest.mark.parametrize(
    ("line", "target"),
    [
        ("x = x * math.exp(x.mean())", "trace"),
        ("x = x * torch.tensor([x.sum(), x.max()]).sum()", "trace"),
        ("x = x * 2 if any(x.flatten() > 9) else x", "export"),
        ("x = x * 2 if (x > 0).nonzero().shape[0] > 3 else x", "compile"),
    ],
)
def test_contents_that_python_reads_are_reported_for_a_target_that_they_break(line, target):
    source = model(f"x = self.qkv(x)\n{line}\nreturn x")
    assert any(target in one.targets for one in rewrite(source, targets=target).findings)
    build = load(source).Model
    original = reference(build, [(torch.randn(2, 8),), (torch.randn(3, 8),)])
    assert verdict(original, build, target) != "ok"


def test_the_later_lines_of_an_attribute_keep_their_layout():
    aligned = "self.k = torch.tensor([[1, 0],\n                       [2, 0]])"
    hanging = "self.m = torch.tensor([\n    [1, 0],\n])"
    added = textwrap.indent(f"{aligned}\n{hanging}\n", " " * 8)
    code = rewrite(
        model("return x + self.k + self.m").replace("\n\n    def f", f"\n{added}\n    def f")
    ).code
    first, second = (line for line in code.split("\n") if "[[1" in line or "[2, 0]]" in line)
    assert first.index("[1") == second.index("[2")
    assert "\n            [1, 0],\n        ])" in code
    assert load(code).Model()(0).tolist() == [[2, 0], [3, 0]]


def test_a_counter_is_reported_for_compile():
    source = model("self.heads += 1\nreturn x * self.heads")
    assert [one.rule for one in rewrite(source, targets="compile").findings] == ["state-in-forward"]
    torch.compiler.reset()
    compiled = torch.compile(load(source).Model(), fullgraph=True, backend="eager")
    with pytest.raises(Exception, match=r"recompile|fullgraph=True"):
        for _ in range(10):
            compiled(torch.ones(2))

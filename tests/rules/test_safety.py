"""Where a rule draws the line between a safe fix, an unsafe one and none."""

import textwrap

import pytest
import torch
from grading import QUICK_TARGETS, RANK, load, reference, verdict

from traceready import rewrite

TEMPLATE = """\
import math

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn


class Model(nn.Module):
    def __init__(self, ratio=2, act=None):
        super().__init__()
        self.fc = nn.Linear(4, 4)
        self.ratio = ratio
{setup}

    def forward(self, x):
{body}
"""

# The rule, the level of its fix, the constructor's lines and those of `forward`.
EXAMPLES = [
    ("shape-int-cast", "safe", "", "return x[: int(x.size(0) / 2)]"),
    ("shape-int-cast", "safe", "", "return x * int(np.ceil(x.size(0) / 5))"),
    ("shape-int-cast", "safe", "", "return x * int((1 - x.size(0)) / 2)"),
    ("shape-int-cast", "safe", "", "return x * int(x.size(0) / self.ratio)"),
    ("shape-int-cast", "unsafe", "", "return x * int(x.size(0) * 0.7)"),
    ("shape-int-cast", "unsafe", "", "return x * {2: 1}.get(int(x.size(0)), 3)"),
    ("shape-float-cast", "safe", "", "return x / float(x.size(0))"),
    ("len-of-tensor", "safe", "", "return x * len(x.shape)"),
    ("len-of-tensor", "safe", "", "return self.fc(x).reshape(len(x), -1)"),
    ("len-of-tensor", "safe", "", "c = x.shape[1]\nreturn (x + 1).reshape(len(x), c)"),
    ("len-of-tensor", "unsafe", "", "return (x + 1).reshape(len(x), -1)"),
    ("math-of-size", None, "", "return x * math.log(x.size(0))"),
    ("math-of-size", "safe", "", "return x / np.sqrt(x.size(0))"),
    ("math-of-size", "unsafe", "", "return x * (1 / np.sqrt(x.size(0)))"),
    ("numpy-number", "safe", "", "return x * (1 / np.sqrt(2))"),
    ("numpy-number", "unsafe", "", "return x * (1 / np.log(self.ratio))"),
    ("min-max-of-sizes", "safe", "", "return x * max(x.size(0), 3, x.size(1))"),
    ("min-max-of-sizes", "unsafe", "", "return x * min(x.size(0), self.ratio)"),
    ("tensor-attribute", "safe", "self.eye = torch.eye(4)", "return x @ self.eye"),
    ("tensor-attribute", "unsafe", "self.t = torch.arange(4).exp()", "return x * self.t"),
    ("tensor-attribute", "unsafe", "self.t = torch.ones(4)", "self.t = x[0]\nreturn x * self.t"),
    ("tensor-attribute", None, "self.t = torch.ones(4, requires_grad=True)", "return x * self.t"),
    ("tensor-constant", "safe", "", "return self.fc(x) + torch.tensor(0.5)"),
    ("tensor-constant", "safe", "", "return x[:, torch.tensor([3, 1])]"),
    ("shape-assert", "safe", "", "assert x.dim() == 2 and x.size(1) in (4, 8)\nreturn x"),
    ("shape-assert", "safe", "", "assert x.size(1) == 4, 'got %d' % x.size(1)\nreturn x"),
    ("shape-assert", "safe", "", "assert isinstance(x, torch.Tensor)\nreturn x"),
    ("raise-on-shape", "safe", "", "if x.size(1) % 2:\n    raise ValueError('odd')\nreturn x"),
    ("starred-sizes", "safe", "", "*rest, c = x.shape\nreturn x.reshape(*rest, 2, c // 2)"),
    ("size-list", "safe", "", "sizes = list(x.shape)\nreturn x.reshape(*sizes, 1)"),
    ("slice-assignment", "safe", "", "y = self.fc(x)\ny[:, 0] += 1\nreturn y"),
    ("slice-assignment", "safe", "", "y = self.fc(x)\ny[y < 0] = 0\nreturn y"),
    ("layer-in-forward", None, "", "return nn.LayerNorm(4)(x)"),
    ("tensor-branch", "unsafe", "", "return x.log() if x.min() > 0 else x"),
]


@pytest.mark.parametrize("call", ["x.size(3)", "x.shape[2], x.shape[2]", "kernel_size=x.size(-1)"])
def test_a_square_kernel_follows_the_input_and_keeps_its_result_on_other_maps(call):
    source = TEMPLATE.format(setup="", body=f"        return F.avg_pool2d(x, {call})")
    before, after = load(source).Model, load(rewrite(source).code).Model
    squares = reference(before, [(torch.randn(2, 3, n, n),) for n in (4, 7)])
    assert {verdict(squares, after, target) for target in QUICK_TARGETS} == {"ok"}
    oblong = torch.randn(2, 3, 5, 4) if "2" not in call else torch.randn(2, 3, 4, 9)
    assert torch.equal(after()(oblong), before()(oblong))


@pytest.mark.parametrize(("rule", "level", "setup", "body"), EXAMPLES)
def test_the_level_of_a_fix_and_that_it_does_no_harm(rule, level, setup, body):
    parts = {"setup": setup, "body": body}
    source = TEMPLATE.format(**{key: textwrap.indent(text, " " * 8) for key, text in parts.items()})
    result = rewrite(source, targets="all")
    assert [finding.fix for finding in result.findings if finding.rule == rule][:1] == [level]
    assert (rule in {finding.rule for finding in result.remaining}) == (level != "safe")
    generator = torch.Generator().manual_seed(0)
    inputs = [(torch.randn(batch, 4, generator=generator),) for batch in (2, 16)]
    before, after = load(source).Model, load(result.code).Model
    original = reference(before, inputs)
    assert original.replay(original.restored(after), 0).verdict == "ok"
    for target in QUICK_TARGETS:
        old, new = (verdict(original, build, target) for build in (before, after))
        assert RANK[new] >= RANK[old], target
        assert new == "ok" or level != "safe" or target not in ("fx", "trace"), target

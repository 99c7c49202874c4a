"""A rule covers its whole kind of fault, and not just the spelling on its page."""

import textwrap
from pathlib import Path

import pytest
import torch
from grading import QUICK_TARGETS, load, reference

from traceready import rewrite

pytestmark = pytest.mark.sampled

TEMPLATE = """\
import logging
import math

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn
from torch.autograd import Variable
from torch.utils.checkpoint import checkpoint

{}


class Model(nn.Module):
    def __init__(self, ratio=2, flag=False, p=0.5):
        super().__init__()
        self.conv = nn.Conv2d(4, 4, 1)
{}

    def forward(self, x):
{}
"""
TEXT = (Path(__file__).parents[1] / "corpus" / "spellings.txt").read_text()
SPELLINGS = dict(entry.split("\n", 1) for entry in TEXT.split("\n== ")[1:])


def source_of(name):
    above, _, forward = SPELLINGS[name].rpartition("-- forward\n")
    top, _, init = above.rpartition("-- init\n")
    return TEMPLATE.format(top, *(textwrap.indent(body, " " * 8) for body in (init, forward)))


@pytest.mark.parametrize("name", SPELLINGS)
def test_a_spelling_is_repaired(name):
    if name == "item_slice" and torch.__version__ < "2.14":
        pytest.skip("this torch cannot export a slice whose bound is a tensor")
    source = source_of(name)
    code = rewrite(source, targets="all", unsafe_fixes=True).code
    assert code != source
    assert rewrite(code, targets="all", unsafe_fixes=True).code == code
    torch.manual_seed(0)
    inputs = [(torch.randn(shape),) for shape in [(2, 4, 6, 6), (3, 4, 9, 11), (6, 4, 12, 16)]]
    original, build = reference(load(source).Model, inputs), load(code).Model
    for target in ("eager", *QUICK_TARGETS):
        grade = original.grade(original.restored(build), target)
        assert grade.verdict == "ok", (target, grade)


def test_a_division_in_the_arm_not_taken_gives_no_nan_gradient():
    code = rewrite(source_of("branch_div"), unsafe_fixes=True).code
    x = torch.zeros(2, 4, requires_grad=True)
    load(code).Model()(x).sum().backward()
    assert "torch.where" in code and x.grad.equal(torch.ones(2, 4))

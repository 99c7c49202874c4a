"""A prepared model under stock export: right at every size, or else it raises."""

import copy
import pickle
import random
import sys
import textwrap
import warnings

import pytest
import torch
from grading import load
from marks import for_targets
from stock import only_output
from torch.export import Dim

from traceready import capture, prepare

pytestmark = pytest.mark.sampled

SOURCE = """
import math
import random

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn


SEEN = []


def remember():
    SEEN.append(1)


def noise():
    return random.random()


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.calls, self.shifts = nn.Conv2d(2, 2, 3, padding=1), 0, [1, 1]
        self.table = nn.Parameter(torch.randn(1, 2, 4, 4))
        self.register_buffer("mask", torch.randn(8, 8))

    def attend(self, x, mask=None):
        x = self.conv(x)
        if mask is not None:
            x = x + mask
        return x

    def scale(self, x, mask):
        if mask is not None:
            x = x + mask
        return x * (1.0 if mask is None else 0.5)

    def call(self, function):
        function()

    def count(self):
        self.calls += 1

    def forward(self, x):
        b, c, h, w = x.shape
{}
"""
SHAPES = [(2, 8, 8), (3, 9, 14), (1, 4, 4), (2, 3, 5), (1, 16, 7), (4, 1, 1), (2, 12, 20)]
INPUTS = [torch.randn(b, 2, h, w, generator=torch.manual_seed(0)) for b, h, w in SHAPES]

FREE = {
    "pad if needed": """
        if h % 4 != 0:
            x = F.pad(x, (0, 0, 0, 4 - h % 4))
        return x.reshape(b, c, -1, 4, w).cumsum(3)""",
    "pad, and crop if it was padded": """
        below, right = (4 - h % 4) % 4, (4 - w % 4) % 4
        was_padded = below > 0 or right > 0
        y = F.pad(x, (0, right, 0, below)).cumsum(2)
        if was_padded:
            y = y[:, :, :h, :w].contiguous()
        return y.reshape(b, c, h * w) + x.flatten(2)""",
    "same padding": """
        amount = max(3 - 2, 0) if h % 2 == 0 else max(3 - h % 2, 0)
        x = F.pad(x, (1, 1, amount // 2, amount - amount // 2))
        return F.conv2d(x, self.conv.weight, stride=2)""",
    "a list of amounts": """
        y, amounts = x[:, :, ::2].repeat(1, 1, 2, 1), [0, 0, 0, 0]
        if y.shape[2] != h:
            amounts[3] = -1
        return torch.cat([x, F.pad(y, amounts)], 1)""",
    "a table that is resized": """
        if (h, w) == (4, 4):
            return x + self.table * 2
        return x + F.interpolate(self.table, size=(h, w), mode="bilinear")""",
    "a shift that goes for a small input": """
        shifts = list(self.shifts)
        if h <= 4:
            shifts[0] = 0
        if any(shift > 0 for shift in shifts[:1]):
            x = torch.roll(x, (-shifts[0], shifts[1]), (2, 3))
        return x""",
    "a window that shrinks": """
        window = min(h, 4)
        x = F.pad(x, (0, 0, 0, -h % window))
        return x.reshape(b, c, -1, window, w).softmax(3)""",
    "a batch from a division": """
        windows = F.pad(x, (0, 0, 0, -h % 4)).reshape(-1, 4, w)
        batch = int(windows.shape[0] / (c * (h + -h % 4) / 4))
        return windows.view(batch, -1, w)""",
    "a mask for one size": """
        if h == 8 and w == 8:
            y = self.attend(x, mask=self.mask)
        else:
            y = self.attend(x, mask=torch.arange(w).expand(h, w).float())
        return y""",
    "a mask or none": """
        if h > 4:
            y = self.attend(x, torch.ones(h, w).tril())
        else:
            y = self.attend(x, None)
        return y""",
    "three arms": """
        if h < 6:
            x = F.pad(x, (0, 0, 0, 6 - h))
        elif h > 6:
            x = x[:, :, :6]
        return x.sum(2)""",
    "zeros appended if needed": """
        if h < 10:
            x = torch.cat([x, x.new_zeros(b, c, 10 - h, w)], 2)
        return x""",
    "a smaller copy": "return F.interpolate(x, size=(h // 4, w)) if h > 8 else x",
    "a table that fits one size": """
        if h != 4 or w != 4:
            table = F.interpolate(self.table, size=(h, w))
        else:
            table = self.table.reshape(1, -1, h, w)
        return x + table""",
    "ones in an arm": "return torch.ones_like(x) if h > 8 else x",
    "a mask of truth values": "return x.masked_fill(x > 0 if h > 8 else x < 0, 1.0)",
    "a variable for `finally`": """
        y, k = x + 0, 1
        try:
            if h > 8:
                k = 2
                return y
            k = 3
            return y
        finally:
            y.mul_(k)""",
    "operands with effects": """
        stack = [x, x + 1]
        if len(stack) > 1:
            y = self.attend(stack[-1], stack.pop())
        else:
            y = self.attend(stack[-1], x)
        return y""",
    "one window in the example": """
        rows = (h + 7) // 8
        windows = F.pad(x, (0, 0, 0, rows * 8 - h)).transpose(1, 2).reshape(b * rows, 8, c, w)
        return (windows + 1).view(b, rows, 8, c, w).sum(1)""",
    "a norm of nothing": "return torch.cat([x, F.layer_norm(x[..., :0], (0,))], 3)",
    "a flag that outlives its branch": """
        rows, columns, is_resized = (h + 1) // 2 * 2, (w + 1) // 2 * 2, False
        y = x
        if rows != h or columns != w:
            y, is_resized = F.interpolate(x, size=(rows, columns)), True
        y = y.cumsum(2)
        if is_resized:
            y = F.interpolate(y, size=(h, w))
        return x + y""",
    "a batch of one": "return x * 2 if b > 1 else x - 1",
    "a crop beyond the end": "return x[:, :, :5, -6:].flatten(1)",
    "a pool to a grid": "return F.adaptive_avg_pool2d(x, (3, 2)) + F.adaptive_avg_pool2d(x, 1)",
    "a pool to half": "return F.adaptive_max_pool2d(x, ((h + 1) // 2, 3))",
}
GUARDED = {
    "a layer in one arm": "return self.conv(x) if h > 8 else x",
    "another rank": "return x[0] if h > 8 else x",
    "state in a method": "if h > 8:\n    self.count()\nreturn x + self.calls",
    "a list of the model": "if h > 8:\n    self.shifts[0] = 3\nreturn x + self.shifts[0]",
    "a change in place": "x = x + 1\nif h > 8:\n    x.mul_(2)\nreturn x",
    "a change of a view": "x = x + 1\nif h > 8:\n    x.flatten(2)[..., 0] = 0\nreturn x",
    "two names, changed later": "x = x + 1\ny = x * 2 if h > 8 else x\ny.add_(1)\nreturn x + y",
    "an index that may be too large": "return x[:, :, torch.tensor([8])] if h > 8 else x[:, :, :1]",
    "a division by a difference": "return x * (h // (h - 4)) if h > 8 else x",
    "an iterator": "it = iter([2, 3])\nif h > 8:\n    x = x * next(it)\nreturn x * next(it)",
    "an array": """
        pads = np.zeros(2, int)
        if h > 8:
            pads[1] = 1
        return F.pad(x, pads.tolist())""",
    "a callback": """
        seen = []
        note = lambda: seen.append(1)
        if h > 8:
            self.call(note)
        return x + len(seen)""",
    "a global list": "SEEN.clear()\nif h > 8:\n    remember()\nreturn x + len(SEEN)",
    "a class variable": "Model.gain = 1\nif h > 8:\n    Model.gain = 2\nreturn x * Model.gain",
    "identity": "y = x.flip(2) if h > 8 else x\nreturn y + (y is x)",
    "identity under `try`": """
        y = x.flip(2) if h > 8 else x
        try:
            return y + (y is x)
        except Exception:
            return y - 1""",
    "a type test": "k = 1 if h > 8 else 2\nreturn x * k + (type(k) is int)",
    "a private name": "__k = 1\nif h > 8:\n    __k = 2\nreturn x * __k",
    "a list with two names": """
        if h > 8:
            p = q = [1]
        else:
            p = q = [2]
        p.append(3)
        return x * sum(q)""",
    "None, asked for twice": """
        if h > 8:
            y = self.scale(x, x + 1)
        else:
            y = self.scale(x, None)
        return y""",
    "a write through a layout": """
        y = (x + 1).mT if h > 8 else x + 1
        y.flatten(2).mul_(2)
        return y""",
    "a division after `and`": "return x + 1 if h > 4 and w // (h - 4) > 1 else x.sort()[0]",
    "contents, and a second try": """
        n = x[x > 0].sum()
        x = x + n
        y = x * 2 if h > 8 else x
        y.add_(1)
        return x + y""",
    "a stride": "x = x[:, :, :8].contiguous()\nreturn x * x.stride(1)",
}


def model_of(body):
    torch.manual_seed(0)
    body = textwrap.indent(textwrap.dedent(body), " " * 8)
    return load(SOURCE.format(body)).Model().eval()


def exported(model, x):
    axes = {0: Dim.AUTO, 2: Dim.AUTO, 3: Dim.AUTO}
    return torch.export.export(model, (x.clone(),), dynamic_shapes=(axes,))


def accepted(graph, model):
    """The shapes that the graph takes. It must be right on each."""
    shapes = []
    for shape, x in zip(SHAPES, INPUTS, strict=True):
        try:
            got = only_output(graph(x.clone()))
        except Exception:
            continue
        torch.testing.assert_close(got, copy.deepcopy(model)(x.clone()), msg=f"wrong at {shape}")
        shapes.append(shape)
    return shapes


@pytest.mark.parametrize("example", INPUTS[:2], ids=["even", "odd"])
@pytest.mark.parametrize("kind", FREE)
def test_one_graph_takes_every_size(kind, example):
    model = model_of(FREE[kind])
    graph = exported(prepare(model, (example,), check=[]), example).module()
    small = {(4, 1, 1)} if "pool to half" in kind else set()
    assert set(accepted(graph, model)) >= set(SHAPES) - small


@for_targets("onnx")
@pytest.mark.parametrize(
    "kind",
    [
        k
        for k in FREE
        if k.startswith(("a pool", "a shift", "pad,", "a table that is", "a mask of", "a norm"))
    ],
)
def test_so_does_an_onnx_graph(kind, target):
    model = model_of(FREE[kind])
    with warnings.catch_warnings(action="ignore"):
        program = capture(model, (INPUTS[0],), target)
    assert set(accepted(program, model)) >= set(SHAPES) - {(4, 1, 1)}


@pytest.mark.parametrize("example", INPUTS[:2], ids=["even", "odd"])
@pytest.mark.parametrize("kind", GUARDED)
def test_what_cannot_be_merged_is_guarded_and_no_worse_than_in_stock_export(kind, example):
    model = model_of(GUARDED[kind])
    ours = exported(prepare(copy.deepcopy(model), (example,), check=[]), example).module()
    theirs = exported(copy.deepcopy(model), example).module()
    assert set(accepted(ours, model)) >= set(accepted(theirs, model))


@pytest.mark.parametrize("draw", ["noise()", "torch.rand(())", "F.dropout(x, 0.5)"])
def test_an_arm_that_draws_random_numbers_is_not_merged(draw):
    model = model_of(f"return x + {draw} if h > 8 else x")
    graph = exported(prepare(model, (INPUTS[0],), check=[]), INPUTS[0]).module()
    with pytest.raises(Exception, match="<= 8"):
        graph(INPUTS[1])


def test_a_check_that_only_raises_is_one_guard_and_no_narrower():
    model = model_of("if h % 4 != 0 and w % 7 != 0:\n    raise ValueError('uneven')\nreturn x + 1")
    graph = exported(prepare(model, (INPUTS[0],), check=[]), INPUTS[0]).module()
    assert accepted(graph, model) == [s for s in SHAPES if s[1] % 4 == 0 or s[2] % 7 == 0]


def test_a_warning_names_the_line_at_which_the_formulas_grow_long(monkeypatch):
    monkeypatch.setattr("traceready.backends.export.symbolic.recording._LONGEST_FORMULA", 8)
    model = model_of("x = x + 1\nreturn x.new_ones(h * w // (b + w) + h // 3)")
    ready = prepare(model, (INPUTS[0],), check=[])
    line = type(model).forward.__code__.co_firstlineno + 3
    with pytest.warns(UserWarning, match=rf"grown long at .*\.py:{line}\b"):
        exported(ready, INPUTS[0])


def test_a_stock_export_of_the_same_model_is_as_it_was_afterwards():
    model = model_of(FREE["a batch of one"].replace("b > 1", "h > 4"))
    code = type(model).forward.__code__
    exported(prepare(model, (INPUTS[0],)), INPUTS[0])
    assert type(model).forward.__code__ is code
    assert (1, 4, 4) not in accepted(exported(model, INPUTS[0]).module(), model)


@pytest.mark.parametrize(("ignore", "is_free"), [((), True), ("shape-branch", False)])
def test_merging_can_be_turned_off_and_a_pickle_keeps_the_choice(ignore, is_free, monkeypatch):
    module = load(SOURCE.format(" " * 8 + "return x * 2 if h > 4 else x"))
    monkeypatch.setitem(sys.modules, module.__name__, module)
    model = module.Model().eval()
    ready = pickle.loads(pickle.dumps(prepare(model, (INPUTS[0],), ignore=ignore)))
    assert (accepted(exported(ready, INPUTS[0]).module(), model) == SHAPES) is is_free


def test_a_merged_program_survives_saving_and_decomposition(tmp_path):
    model = model_of(FREE["pad, and crop if it was padded"])
    program = exported(prepare(model, (INPUTS[1],), check=[]), INPUTS[1])
    torch.export.save(program, tmp_path / "graph.pt2")
    assert accepted(torch.export.load(tmp_path / "graph.pt2").module(), model) == SHAPES
    assert SHAPES[1] in accepted(program.run_decompositions().module(), model)


def test_gradients_flow_through_the_arm_that_is_taken():
    model = model_of(FREE["a table that is resized"])
    graph = exported(prepare(model, (INPUTS[0],), check=[]), INPUTS[0]).module()
    for x in INPUTS[1:3]:
        ours, theirs = (torch.autograd.grad(m(x).square().sum(), m.table) for m in (graph, model))
        torch.testing.assert_close(ours, theirs)


def test_an_arm_that_is_undefined_elsewhere_leaves_the_gradients_finite():
    model = model_of("x = self.conv(x)\nreturn x / (h - 4) if h > 4 else x")
    example = INPUTS[3]
    graph = exported(prepare(model, (example,), check=[]), example).module()
    (gradient,) = torch.autograd.grad(graph(torch.ones(2, 2, 4, 5)).sum(), graph.conv.weight)
    assert gradient.isfinite().all()


@for_targets("onnx")
def test_onnx_keeps_a_guard_on_which_it_depends_whether_a_change_is_seen(target):
    model = model_of("y = x + 1\ny[:, :, :256].contiguous().mul_(2)\nreturn y")
    with warnings.catch_warnings(action="ignore"):
        program = capture(model, (INPUTS[0],), target)
    with pytest.raises(Exception, match=r"valid only while|invalid dimensions"):
        program(torch.ones(2, 2, 300, 8))


TESTS = ["h % 2", "h > 8", "h == w", "w % 4 != 0 or h < 4", "not b > 1", "x.shape[2:] != (4, 4)"]
STEPS = [
    "x = F.pad(x, (0, 1, k, 0))",
    "x = x[:, :, : k + 3]",
    "x = torch.roll(x, k, 3)",
    "x = x.transpose(2, 3).contiguous()",
    "x = x.flip(2) * k + 1",
    "x = self.conv(x)",
    "x = torch.cat([x, x[:, :, -2:]], 2)",
    "x = x.clone()",
    "x += 1",
    "k = k + 1",
    "k = w % 3",
    "h, w = x.shape[2:]",
    "return x - k",
]


def some_block(rng, depth):
    lines = []
    for _ in range(rng.randint(1, 3)):
        if depth and rng.random() < 0.6:
            lines += [
                f"if {rng.choice(TESTS)}:",
                textwrap.indent(some_block(rng, depth - 1), "    "),
            ]
            if rng.random() < 0.5:
                lines += ["else:", textwrap.indent(some_block(rng, depth - 1), "    ")]
        else:
            lines.append(rng.choice(STEPS))
    return "\n".join(lines)


@pytest.mark.parametrize("seed", range(25))
def test_generated_branches_are_right_or_raise(seed):
    rng = random.Random(seed)
    model = model_of(f"k, x = 1, x + 0\n{some_block(rng, 2)}\nreturn x * k")
    example = INPUTS[seed % 2]
    graph = exported(prepare(model, (example,), check=[]), example).module()
    assert SHAPES[seed % 2] in accepted(graph, model)

"""`traceready.rewrite`: what it returns, what the analysis sees, and how an edit is placed."""

import textwrap

import pytest
import torch
from grading import load

from traceready import TracereadyError, rewrite

MODEL = """\
import torch
from torch import nn


class Model(nn.Module):
    def forward(self, x):
{}
"""
CAST = "return x.reshape(int(x.shape[0] / 2), -1)"
X = torch.randn(4, 6)


def model(body):
    return MODEL.format(textwrap.indent(body, " " * 8))


def rules(source, **options):
    return [finding.rule for finding in rewrite(source, **options).findings]


def test_the_result_tells_what_was_found_fixed_and_left():
    result = rewrite(model("for row in x.relu():\n    x = x + row\n" + CAST), path="net.py")
    found = [(f.path, f.line, f.column, f.rule, f.fix) for f in result.findings]
    assert found == [
        ("net.py", 7, 20, "loop-over-size", None),
        ("net.py", 9, 26, "shape-int-cast", "safe"),
    ]
    assert (result.remaining, result.fixed) == (result.findings[:1], result.findings[1:])


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        (b"x = 1", {}, "not bytes"),
        ("def f(:", {}, "<source>:1"),
        ("", {"targets": "tflite"}, "unknown target"),
        ("", {"select": "shape-int-cats"}, "did you mean 'shape-int-cast'"),
    ],
)
def test_bad_input(source, options, message):
    with pytest.raises(TracereadyError, match=message):
        rewrite(source, **options)


@pytest.mark.parametrize(
    ("header", "base"),
    [
        ("import torch as th", "th.nn.Module"),
        ("from torch.nn import Module as Layer", "Layer"),
        ("from torch.nn import *", "Module"),
        ("from torch.nn.modules.module import Module", "Module"),
        ("import torch.nn\nParent = torch.nn.Module", "Parent"),
    ],
)
def test_a_module_is_known_under_any_alias(header, base):
    source = f"{header}\nclass Model({base}):\n    def forward(self, x):\n        {CAST}\n"
    fixed = load(rewrite(source).code).Model()
    assert torch.fx.symbolic_trace(fixed)(X).equal(load(source).Model()(X))


@pytest.mark.parametrize(
    "source",
    [
        f"class Plain:\n    def forward(self, x):\n        {CAST}\n",
        model("return x") + "\n    def describe(self, x):\n        return int(x.shape[0] / 2)\n",
        model("int = abs\n" + CAST),
        model("return x * int(self.width / 2)"),
        model('print(f"{int(x.shape[0] / 2)=}")\nreturn x'),
    ],
    ids=["no module", "not reached", "shadowed", "a setting", "in a string"],
)
def test_other_code_is_left_alone(source):
    assert "shape-int-cast" not in rules(source)


def test_bases_and_helpers_are_followed_through_a_package(tmp_path):
    files = {
        "__init__": "",
        "base": "from torch import nn\nclass Base(nn.Module): ...\n",
        "tools": "def rows(x):\n    return len(x.exp())\ndef idle(x):\n    return len(x.exp())\n",
        "net": (
            "import torch\nfrom . import tools\nfrom .base import Base\n"
            "class Net(Base):\n    def __init__(self):\n        super().__init__()\n"
            "        self.shift = torch.ones(3)\n"
            "    def forward(self, x):\n        return x / tools.rows(x) + self.shift\n"
        ),
    }
    for name, text in files.items():
        (tmp_path / f"{name}.py").write_text(text)
    fixed = {
        name: rewrite(text, path=tmp_path / f"{name}.py").fixed for name, text in files.items()
    }
    assert [(f.rule, f.line) for f in fixed["net"]] == [("tensor-attribute", 7)]
    assert [(f.rule, f.line) for f in fixed["tools"]] == [("len-of-tensor", 2)]


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("return x * 2 * int(h + w)", "return x * 2 * (h + w)"),
        ("return x * -int(h / 3)", "return x * -(h // 3)"),
        ("return x * int(h / 3) ** 2", "return x * (h // 3) ** 2"),
        ("return x * int(h / (w * 2))", "return x * (h // (w * 2))"),
        ("return x[: int(int(h / 2) / 2)]", "return x[: h // 2 // 2]"),
        ("n = int(h / 2); return x[:n]  # half", "n = h // 2; return x[:n]  # half"),
        ("return x[: int(\n    h / 2  # half\n)]", "# half\nreturn x[: h // 2]"),
        (
            "é = int(h / 2); ü = int(w / 2)\nreturn x[é, ü]",
            "é = h // 2; ü = w // 2\nreturn x[é, ü]",
        ),
    ],
)
def test_an_edit_keeps_its_meaning_and_its_surroundings(before, after):
    source, code = (model(f"h, w = x.shape\n{body}") for body in (before, after))
    assert rewrite(source).code == code
    assert load(code).Model()(X).equal(load(source).Model()(X))


def test_a_value_is_followed_down_a_long_chain():
    source = model("y = x.relu()\n" + "y = (y + 1).tanh()\n" * 300 + "return y / len(y)")
    fixed = load(rewrite(source).code).Model()
    assert torch.fx.symbolic_trace(fixed)(X).equal(load(source).Model()(X))


@pytest.mark.torchscript
def test_two_constants_join_those_that_a_base_class_declares():
    source = model("return x.clamp(LOW, HIGH)").replace("nn.Module", "nn.ReLU")
    source = "LOW = 0\nHIGH = 1\n" + source
    fixed = load(rewrite(source, targets="script").code).Model()
    assert fixed.__constants__ == ["inplace", "LOW", "HIGH"]
    assert torch.jit.script(fixed)(X).equal(load(source).Model()(X))


def test_a_check_behind_a_flag_is_fixed_once():
    source = model("assert self.training is False or x.size() == (len(x), x.size(1))\nreturn x")
    result = rewrite(source, targets="fx")
    assert not result.remaining
    assert torch.fx.symbolic_trace(load(result.code).Model())(X).equal(X)


def test_new_names_do_not_collide():
    source = model("scale = torch.tensor([1.0, 2.0])\nreturn x[:, :2] * scale * self.scale") + (
        "\n    scale = 3\n\n\ndef _size_sqrt():\n    return 'mine'\n"
    )
    source = "import math\n" + source.replace("self.scale", "self.scale * math.sqrt(x.size(0))")
    result = rewrite(source)
    fixed = load(result.code)
    assert not result.remaining and fixed._size_sqrt() == "mine"
    assert fixed.Model()(X).equal(load(source).Model()(X))

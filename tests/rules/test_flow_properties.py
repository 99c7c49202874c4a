"""Seeded programs of nested branches and loops, before and after their fixes."""

import random
import textwrap

import flows
import pytest
import torch
from grading import load

import traceready
from traceready.runtime import Call
from traceready.verification.steering import Effort, other_arms

pytestmark = pytest.mark.sampled

LAYERS = ("self.a", "self.b")


class Program:
    """Writes a `forward` on the tensors `x` and `y`, which keep their shape and stay finite."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.loops = 0
        self.text = "y = self.a(x)\n" + self.block(2, (), first=True) + "return x + y\n"

    def pick(self, *options):
        return self.random.choice(options)

    def test(self):
        a, b = self.pick("xy", "yx")
        return self.pick(
            f"{a}.mean() > 0.2",
            f"not ({a}.abs() > 2).any()",
            f"{a}.max().item() > 1 and {b}.mean() < 0",
            f"self.limit < 0 or {a}.std() > 0.7",
            "self.limit > 0",
        )

    def step(self):
        a, b = self.pick("xy", "yx")
        return self.pick(
            f"{a} = {self.pick(*LAYERS)}({b}).tanh() + {a}\n",
            f"{a} = {a} / 2 - 0.3\n",
            f"{a}, {b} = {b}, {a}\n",
            f"z = {a} * 0.5\n{b} = z + {b}.sin()\n",
        )

    def block(self, depth, jumps, first=False):
        kinds = [self.branch, self.branch, self.loop] if depth else []
        text = self.pick(*kinds)(depth - 1, jumps) if kinds and (first or self.pick(0, 1)) else ""
        return self.pick(text + self.step(), self.step() + text)

    def arm(self, depth, jumps):
        ending = self.pick("", "", "return x - y\n", *jumps, *jumps) if "!" not in jumps else ""
        return indented(self.block(depth, jumps) + ending)

    def branch(self, depth, jumps):
        text = f"if {self.test()}:\n{self.arm(depth, jumps)}"
        if self.pick(0, 0, 1):
            text += f"elif {self.test()}:\n{self.arm(0, jumps)}"
        return text + self.pick("", f"else:\n{self.arm(depth, jumps)}")

    def loop(self, depth, jumps):
        self.loops += 1
        name = f"turn_{self.loops}"
        if "!" not in jumps and self.pick(0, 1):
            body = self.branch(depth, ("break\n", "continue\n")) + f"x = x + {name}(y).tanh()\n"
            return f"for {name} in self.layers[:2]:\n{indented(body)}"
        body = self.block(depth, ("!",), first=True)  # No jump leaves these.
        return self.pick(
            f"for {name} in range(x.shape[1]):\n"
            + indented(f"y = y / 2 + x[:, {name}][:, None].tanh()\n{body}"),
            f"{name} = y.detach().abs().max().clamp(max=8)\nwhile {name} > 1:\n"
            + indented(f"{name} = {name} / 3\n{body}"),
        )


def indented(text):
    return textwrap.indent(text, "    ")


def sources(seed):
    source = flows.source_of(Program(seed).text)
    return source, flows.fixed(source)


@pytest.mark.parametrize("seed", range(60))
def test_eager_results_and_gradients_are_the_same(seed):
    source, code = sources(seed)
    original, model = flows.built(source), flows.built(code)
    torch.manual_seed(0)
    fixed = load(code)  # In this copy the graph forms run, as plain Python.
    fixed._in_graph = fixed._in_export = lambda module=None: True
    forced = fixed.Model().eval()
    for given in flows.inputs():
        want = flows.gradients(original, given)
        assert torch.equal(model(*given), original(*given))
        torch.testing.assert_close(flows.gradients(model, given), want, rtol=0, atol=0)
        torch.testing.assert_close(forced(*given), original(*given))
        torch.testing.assert_close(flows.gradients(forced, given), want)


@pytest.mark.parametrize("seed", range(12))
def test_export_is_the_same_on_each_arm(seed):
    original = flows.built(sources(seed)[0])
    ready = traceready.prepare(original, flows.inputs()[0], targets="export", check=())
    assert traceready.changes(ready).dropped == []
    arms = other_arms(original, [Call.of(original, flows.inputs()[0], None)], Effort(8, 48, 2**28))
    given = flows.inputs() + [probe.call.args for probe in arms]
    flows.assert_same(flows.exported(ready).module(), original, given)

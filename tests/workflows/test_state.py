"""`capture` keeps a model's state, passes it in and out, or refuses and names it."""

import copy
import warnings

import pytest
import torch
from grading import load
from marks import for_targets
from torch.export import Dim

from traceready import VerificationError, capture, prepare, verify

pytestmark = pytest.mark.sampled

SOURCE = """
import torch
from torch import nn


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc = nn.Linear(4, 4)
        {}

    def forward(self, x):
        y = self.fc(x)
        {}
        return y


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.block = Block()

    def forward(self, x):
        return self.block(x).tanh()
"""
X = torch.randn(3, 4, generator=torch.Generator().manual_seed(0))
BUFFER = "self.register_buffer('kept', {})"


def model_with(start, *lines):
    return load(SOURCE.format(start, "\n        ".join(lines))).Model().eval()


def captured(model, target, **options):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        program = capture(model, (X,), target, **options)
    return program, " ".join(str(w.message) for w in caught if "traceready" in str(w.message))


SLOW = {
    "warm-up": ("self.kept = 0", "self.kept += 1", "y = y * 2 if self.kept > 5000 else y"),
    "period": ("self.kept = 0", "self.kept += 1", "y = y * 2 if self.kept % 777 == 0 else y"),
    "once": ("self.kept = 0", "self.kept += 1", "y = y * 2 if self.kept == 444 else y"),
    "list": ("self.kept = []", "self.kept.append(1)", "y = y * 2 if len(self.kept) > 99 else y"),
    "dict": ("self.kept = {'n': 0}", "self.kept['n'] += 1", "y = y * (1 + self.kept['n'] // 500)"),
    "decay": (
        "self.kept, self.gain = 0, 1.0",
        "self.kept += 1",
        "y = y * self.gain",
        "self.gain *= 0.5 if self.kept % 200 == 0 else 1",
    ),
    "peak": (
        "self.kept = torch.tensor(1e9)",
        "self.kept = torch.maximum(self.kept, x.abs().max())",
        "y = y * (self.kept / 1e9)",
    ),
    "average": (
        "self.kept = torch.zeros(4)",
        "self.kept = self.kept + 1e-9 * x.mean(0)",
        "y = y + self.kept",
    ),
    "delay": (
        "self.kept = torch.zeros(200)",
        "self.kept = torch.cat([self.kept[1:], x.mean()[None]])",
        "y = y + self.kept[0]",
    ),
}
HARMLESS = {
    "counter": ("self.kept = 0", "self.kept += 1"),
    "last": ("self.kept = None", "self.kept = y.detach()"),
    "log": ("self.kept = []", "self.kept.append(y.detach())"),
    "cache": (
        "self.kept = None",
        "self.kept = torch.arange(4.0) if self.kept is None else self.kept",
        "y = y + self.kept",
    ),
}


@pytest.mark.parametrize("lines", SLOW.values(), ids=SLOW)
def test_state_that_matters_only_much_later_is_named(lines):
    result = verify(model_with(*lines), (X,), targets="export", placement=False)["export"]
    assert result.verdict == "wrong" and "freezes `block.kept`" in result.detail
    assert "self.kept" in result.location.code


@pytest.mark.parametrize("lines", HARMLESS.values(), ids=HARMLESS)
def test_an_attribute_that_no_result_depends_on_is_no_state(lines):
    assert verify(model_with(*lines), (X,), targets="export", placement=False).ok


@for_targets("fx", "trace", "export", "onnx")
def test_a_counter_is_refused(target):
    with pytest.raises(VerificationError, match=r"`block\.kept`"):
        capture(model_with(*SLOW["warm-up"]), (X,), target, ignore="state-in-forward")


@pytest.mark.torchscript
def test_a_script_keeps_a_counter():
    assert verify(model_with(*SLOW["warm-up"]), (X,), targets="script", placement=False).ok


def test_export_keeps_a_buffer():
    model = model_with(
        BUFFER.format("torch.zeros(4)"), "self.kept += x.mean(0)", "y = y + self.kept"
    )
    graph = captured(model, "export")[0].module()
    for _ in range(3):
        torch.testing.assert_close(graph(X), model(X))


PASSED = {
    "attribute": SLOW["delay"],
    "in place": (BUFFER.format("torch.ones(4)"), "y = y + self.kept", "self.kept.add_(x.mean(0))"),
    "count": (BUFFER.format("torch.tensor(0)"), "self.kept = self.kept + 1", "y = y / self.kept"),
    "peak": SLOW["peak"],
    "done": (
        BUFFER.format("torch.tensor(False)"),
        "y = y * ~self.kept",
        "self.kept |= (x == 99).any()",
    ),
    "growing": (
        "self.kept = torch.zeros(0, 4)",
        "self.kept = torch.cat([self.kept, x])",
        "y = y + self.kept.sum(0)",
    ),
}


@pytest.mark.parametrize("lines", PASSED.values(), ids=PASSED)
def test_onnx_takes_and_returns_the_state(lines):
    model = model_with(*lines)
    state = model.block.kept.clone()
    program, said = captured(model, "onnx")
    assert torch.equal(model.block.kept, state) and "next_state_block_kept" in said
    assert [value.name for value in program.model.graph.inputs] == ["x", "state_block_kept"]
    assert program.model.graph.outputs[-1].name == "next_state_block_kept"
    for rows in (3, 5, 2):
        y, state = program(x := torch.randn(rows, 4), state)
        with torch.no_grad():
            torch.testing.assert_close((y, state), (model(x), model.block.kept))


def test_onnx_passes_state_that_only_feeds_other_state():
    model = model_with(
        "self.a, self.b, self.last = torch.zeros(3, 4), torch.zeros(3, 4), None",
        "y, self.a, self.b, self.last = y + self.a, self.b, x, x",
    )
    twin = copy.deepcopy(model)
    program, _ = captured(model, "onnx", dynamic_shapes=({0: Dim.AUTO},))
    state = twin.block.a, twin.block.b = torch.zeros(5, 4), torch.zeros(5, 4)
    for _ in range(4):
        y, *state = program(x := torch.randn(5, 4), *state)
        torch.testing.assert_close(y, twin(x))


def test_onnx_passes_what_feeds_the_state_only_now_and_then():
    model = model_with(
        "self.n, self.total, self.mean = torch.tensor(0), torch.zeros(4), torch.zeros(4)",
        "y, self.n, self.total = y - self.mean, self.n + 1, self.total + x.mean(0)",
        "self.mean = torch.where(self.n % 50 == 0, self.total / self.n, self.mean)",
    )
    program, _ = captured(model, "onnx")
    names = [value.name.removeprefix("state_block_") for value in program.model.graph.inputs[1:]]
    state = [getattr(model.block, name) for name in names]
    for _ in range(53):
        y, *state = program(X, *state)
        torch.testing.assert_close(y, model(X))


@pytest.mark.parametrize("case", ["peak", "done"])
def test_export_keeps_state_that_the_example_leaves_as_it_is(case):
    model = model_with(*PASSED[case])
    graph = captured(model, "export")[0].module()
    for x in (X, X * 1e10, torch.full_like(X, 99), X):
        torch.testing.assert_close(graph(x), model(x))


@pytest.mark.parametrize("part", ["", "block"])
def test_stock_export_of_a_prepared_model_keeps_state_at_fixed_shapes(part):
    model = model_with(
        "self.a = torch.zeros(3, 4)\n        self.b = torch.zeros(3, 4)",
        "y = y + self.a + self.b / 2",
        "self.b = self.a",
        "self.a = x",
    ).get_submodule(part)
    graph = torch.export.export(prepare(model, (X,)), (X,)).module()
    for _ in range(4):
        torch.testing.assert_close(graph(x := torch.randn(3, 4)), model(x))


def test_a_count_that_becomes_a_float_stays_an_int():
    model = model_with("self.kept = 0", "self.kept += 1", "y = y + (self.kept * 0.1727) % 1.0")
    assert type(prepare(model, (X,)).block.kept) is int


def test_onnx_refuses_state_that_starts_as_none():
    model = model_with(
        "self.kept = None", "y = y if self.kept is None else y + self.kept", "self.kept = y.mean(0)"
    )
    with pytest.raises(VerificationError, match=r"`block\.kept`"):
        capture(model, (X,), "onnx", ignore="state-in-forward")


def test_onnx_names_a_buffer_that_it_does_not_update():
    model = model_with(BUFFER.format("torch.zeros(4)"), "self.kept += x.mean(0)")
    assert "does not update `block.kept`" in captured(model, "onnx")[1]

import warnings

import pytest
import torch
from grading import present
from marks import TORCHSCRIPT, for_targets
from stock import only_output, program_type, reloaded
from torch import fx, nn
from torch.export import Dim
from torch.fx.passes.infra.pass_base import PassResult

import traceready
from traceready import TracereadyError, VerificationError, capture, passes
from traceready.passes import NameConstants
from traceready.runtime import Call, adopt
from traceready.targets import ALL_TARGETS

pytestmark = pytest.mark.sampled


class Windows(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc = nn.Linear(4, 4)

    def forward(self, x):
        assert x.shape[2] == 4, "four channels"
        length = x.shape[1]
        windows = self.fc(x.reshape(-1, 2, 4)) * torch.tensor([1.0, 2.0, 3.0, 4.0])
        return windows.reshape(int(windows.shape[0] / (length / 2)), length, -1)


def run(program, *args, **kwargs):
    return only_output(adopt(program, Call.of(nn.Identity(), args, kwargs))(*args, **kwargs))


def without_caveats(*args, **kwargs):
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "traceready.capture")
        return capture(*args, **kwargs)


@for_targets(*ALL_TARGETS)
def test_gives_torchs_own_object_right_at_other_sizes(target):
    model, x = Windows().eval(), torch.randn(2, 6, 4)
    assert not traceready.verify(model, (x,), targets=present("fx", "trace"), placement=False).ok
    attributes, state = set(vars(model)), torch.get_rng_state()
    program = capture(model, (x,), target)
    assert isinstance(program, program_type(target))
    assert set(vars(model)) == attributes
    assert torch.equal(torch.get_rng_state(), state)
    other = torch.randn(5, 10, 4)
    torch.testing.assert_close(run(program, other), model(other))
    if target in TORCHSCRIPT:
        assert passes.int_casts(program) == []
    if target == "export":
        assert not program.graph_signature.lifted_tensor_constants


def test_keyword_arguments():
    class Masked(nn.Module):
        def forward(self, x, *, mask, gain=1.0):
            return (x * mask).reshape(len(x), -1) * gain

    kwargs = {"mask": torch.rand(2, 3), "gain": 2.0}
    program = without_caveats(Masked().eval(), (torch.randn(2, 3),), "export", kwargs)
    x, kwargs = torch.randn(4, 5), {"mask": torch.rand(4, 5), "gain": 2.0}
    torch.testing.assert_close(program.module()(x, **kwargs), Masked()(x, **kwargs))


class Steps(nn.Module):
    def forward(self, x):
        total = x[:, 0]
        for step in range(1, x.shape[1]):
            total = total.tanh() + x[:, :step].sum(1)
        return total


@for_targets("fx", "trace", "export", "onnx")
def test_an_axis_that_cannot_stay_dynamic_is_named_and_raises(target):
    with pytest.warns(UserWarning, match=r"raises at other sizes of these axes: x \[1\]"):
        program = capture(Steps().eval(), (torch.randn(2, 3, 4),), target)
    other = torch.randn(5, 3, 6)
    torch.testing.assert_close(run(program, other), Steps()(other))
    with pytest.raises(Exception):  # noqa: B017  Each runtime has its own.
        run(program, torch.randn(2, 5, 4))


def test_a_declared_axis_must_stay_dynamic():
    model, x = Steps().eval(), torch.randn(2, 3, 4)
    program = without_caveats(model, (x,), dynamic_shapes={"x": {0: Dim("batch", max=16)}})
    assert [limits.upper for limits in program.range_constraints.values()] == [16]
    with pytest.raises(VerificationError) as refusal:
        capture(model, (x,), "fx", dynamic_shapes={"x": {1: Dim.AUTO}})
    assert refusal.value.report["fx"].verdict == "static"


def test_onnx_gets_fewer_dynamic_axes_where_it_would_be_silently_wrong():
    class Parity(nn.Module):
        def forward(self, x):
            return x + 1 if x.shape[1] > 4 else x.sort()[0]

    with pytest.warns(UserWarning, match=r"x \[1\]"):
        program = capture(Parity().eval(), (torch.randn(2, 6),), "onnx")
    x = torch.randn(7, 6)
    torch.testing.assert_close(run(program, x), x + 1)


@pytest.mark.parametrize("target", ["fx", "export"])
def test_fixed_shapes(target):
    model, x = Windows().eval(), torch.randn(2, 6, 4)
    program = without_caveats(model, (x,), target, fixed_shapes=True)
    torch.testing.assert_close(run(program, x), model(x))
    with pytest.raises((AssertionError, RuntimeError)):
        run(program, torch.randn(3, 6, 4))


@pytest.mark.torchscript
def test_it_scripts_the_fx_graph_and_says_so():
    class Loose(nn.Linear):
        def forward(self, x):
            act = lambda y: y.relu()  # noqa: E731  TorchScript has no lambdas.
            return act(nn.functional.linear(x, self.weight))

    model = Loose(4, 4).eval()
    with pytest.warns(UserWarning, match="scripted the FX graph.*Lambda"):
        program = capture(model, (torch.randn(2, 4),), "script")
    x = torch.randn(5, 4)
    torch.testing.assert_close(reloaded(program)(x), model(x))


@for_targets("fx", "trace", "export")
def test_a_wrong_graph_is_refused_with_the_report(target):
    class Longest(nn.Module):
        def forward(self, x):
            return x * float(x.detach().numpy().max())

    with pytest.raises(VerificationError, match=r"x\.detach\(\)\.numpy\(\)") as refusal:
        capture(Longest().eval(), (torch.randn(2, 4),), target)
    assert refusal.value.report[target].verdict in ("wrong", "fails")


def test_a_graph_that_runs_and_differs_is_refused():
    class Asks(nn.Module):
        def forward(self, x):
            return x + 1 if torch.compiler.is_compiling() else x + 2

    with pytest.raises(VerificationError) as refusal:
        capture(Asks().eval(), (torch.randn(2, 4),), "export")
    assert refusal.value.report["export"].verdict == "wrong"


def test_a_pass_that_breaks_the_graph_is_left_out(monkeypatch):
    monkeypatch.setattr(
        NameConstants, "call", lambda self, graph: PassResult(fx.symbolic_trace(nn.Tanh()), True)
    )
    model, x = nn.Sequential(nn.ReLU()).eval(), torch.randn(2, 4)
    with pytest.warns(UserWarning, match="left out because the graph then differed: NameConstants"):
        assert torch.equal(capture(model, (x,), "fx")(x), x.relu())


def test_it_captures_in_the_models_mode():
    model, x = nn.Sequential(nn.Dropout()), torch.ones(8, 8)
    assert (capture(model, (x,)).module()(x) == 0).any()
    assert torch.equal(capture(model, (x,), mode="eval").module()(x), x)
    assert model.training


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        ((len, (torch.ones(2),)), {}, "expected a torch.nn.Module"),
        ((Windows(), (torch.ones(2, 6, 5),)), {}, "four channels"),
        ((Windows(), (torch.ones(2, 6, 4),), "tvm"), {}, "unknown target"),
        ((Windows(), (torch.ones(2, 6, 4),), "all"), {}, "capture takes one of"),
        ((Windows(), (), {"x": torch.ones(2, 6, 4)}), {}, "capture takes one of"),
        ((Windows(), (torch.ones(2, 6, 4),)), {"targets": "fx"}, "not of capture"),
        ((Windows(), (torch.ones(2, 6, 4),)), {"opset": 9}, "unknown option 'opset'"),
        ((Windows(), (torch.ones(2, 6, 4),)), {"mode": "both"}, "one mode"),
    ],
)
def test_bad_input(arguments, options, message):
    with pytest.raises(TracereadyError, match=message):
        capture(*arguments, **options)

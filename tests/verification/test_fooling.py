"""Each way to fool a verifier: a plain comparison passes, and `verify` does not."""

import copy

import pytest
import torch
import torchvision
from grading import ANY_TRACER, or_skipped
from marks import for_targets, on_target
from small_models import module
from stock import stock_graph
from torch import fx, nn

from traceready import verify

pytestmark = pytest.mark.sampled


def plainly_equal(a, b, *args):
    """The check that people write."""
    got, want = (f(*(x.clone() for x in args)) for f in (a, b))
    pairs = zip(got, want, strict=False) if isinstance(want, tuple) else [(got, want)]
    return all(torch.allclose(g.double(), w.double(), atol=1e-4) for g, w in pairs)


def eager(original, candidate, *args, **options):
    return verify(original, candidate, args, targets=[], placement=False, **options)["eager"]


def captured(model, target, *args, **options):
    return verify(model, args, targets=target, placement=False, **options)[target]


def negate(layer, args, output):
    return -output


def test_zero_initialised_layers_hide_a_block():
    original = torchvision.models.resnet18(zero_init_residual=True, num_classes=4).eval()
    candidate, x = copy.deepcopy(original), torch.randn(1, 3, 32, 32)
    candidate.layer2[1].conv1.register_forward_hook(negate)
    assert plainly_equal(candidate, original, x)
    options = {"samples": 0, "mode": "eval", "gradients": False}
    assert eager(original, candidate, x, weights="own", **options).verdict == "ok"
    result = eager(original, candidate, x, **options)
    assert result.verdict == "wrong"
    assert "perturbed weights" in result.detail
    assert result.clues[0].module == "layer2.1.conv1"


def test_tiny_outputs():
    original, x = module(lambda self, x: x * 1e-6), torch.randn(2, 4)
    candidate = module(lambda self, x: x * -1e-6)
    assert plainly_equal(candidate, original, x)
    assert eager(original, candidate, x).relative_error == pytest.approx(2)


def test_a_masks_fill_values_do_not_set_the_scale():
    def masked(self, x):
        return (x * self.gain).masked_fill(torch.eye(4, dtype=torch.bool), -1e9)

    result = eager(module(masked, gain=1.0), module(masked, gain=1.5), torch.randn(4, 4), samples=0)
    assert result.verdict == "wrong"


@pytest.mark.parametrize(
    "blank",
    [lambda x: x[:0], lambda x: x.abs() / 0, lambda x: x * torch.nan, lambda x: x.abs() * 0],
    ids=["empty", "infinite", "nan", "zero"],
)
def test_outputs_that_prove_nothing(blank):
    original, x = module(lambda self, x: blank(x)), torch.randn(2, 4)
    candidate = module(lambda self, x: blank(2 * x))
    assert torch.allclose(candidate(x), original(x), equal_nan=True)
    report = verify(original, candidate, (x,), targets=ANY_TRACER)
    assert report["eager"].verdict == report[ANY_TRACER].verdict == "inconclusive"
    assert not report.ok


@pytest.mark.parametrize(
    ("right", "wrong", "complaint"),
    [
        (lambda x: x, lambda x: x[None], "has shape 1x2x4, not 2x4"),
        (lambda x: x, lambda x: x.double(), "has dtype torch.float64"),
        (lambda x: x.argmax(1) + 10**6, lambda x: x.argmax(1) + 10**6 + 1, "2 of 2 integers"),
        (lambda x: (x, x + 1), lambda x: (x,), "output[1] is missing"),
        (lambda x: (x, x), lambda x: [x, x], "the type of output is 'list'"),
    ],
    ids=["broadcast", "dtype", "ids", "zip", "container"],
)
def test_structure_shape_dtype_and_integers(right, wrong, complaint):
    original, candidate = module(lambda self, x: right(x)), module(lambda self, x: wrong(x))
    x = torch.randn(2, 4)
    assert plainly_equal(candidate, original, x)
    result = eager(original, candidate, x)
    assert result.verdict == "wrong"
    assert complaint in result.detail


@pytest.mark.parametrize(("target", "what"), [on_target("trace", "an int"), ("onnx", "a value")])
def test_a_frozen_size_survives_one_more(target, what):
    model = module(lambda self, x: x[:, : int(x.shape[1] / 4)])
    x = torch.randn(2, 8)
    assert plainly_equal(stock_graph(target, model, x), model, torch.randn(3, 9))
    result = captured(model, target, x)
    assert result.verdict == "wrong"
    assert f"{what} is frozen at 2" in result.clues[0].text


def test_a_square_input_hides_swapped_axes():
    original = module(lambda self, x: x.flatten(1).view(-1, x.shape[1], x.shape[2]))
    candidate = module(lambda self, x: x.flatten(1).view(-1, x.shape[2], x.shape[1]))
    assert all(plainly_equal(candidate, original, torch.randn(n, n, n)) for n in (4, 5, 8))
    assert eager(original, candidate, torch.randn(2, 4, 4)).verdict == "wrong"


@for_targets("trace", "onnx")
def test_sizes_that_change_only_in_proportion(target):
    def forward(self, fine, coarse):
        return (fine + nn.functional.interpolate(coarse, scale_factor=2)) / float(fine.shape[2])

    model, levels = module(forward), (torch.randn(2, 3, 8, 8), torch.randn(2, 3, 4, 4))
    other_batch = (torch.randn(5, 3, 8, 8), torch.randn(5, 3, 4, 4))
    assert plainly_equal(stock_graph(target, model, *levels), model, *other_batch)
    assert captured(model, target, *levels).verdict == "wrong"


@pytest.mark.torchscript
def test_a_trace_returns_a_tensor_in_place_of_an_int():
    model, x = module(lambda self, x: (x + 1, x.shape[1])), torch.randn(2, 3)
    assert torch.jit.trace(model, x)(x)[1] == model(x)[1]
    assert "output[1] is a tensor, not 3" in captured(model, "trace", x).detail


def test_export_returns_an_int_as_an_int():
    model = module(lambda self, x: (x + 1, x.shape[1]))
    assert captured(model, "export", torch.randn(2, 3)).verdict == "ok"


@for_targets("trace", "onnx")
def test_a_frozen_batch_is_silent_only_at_a_multiple(target):
    model, x = module(lambda self, x: x.reshape(len(x), -1)), torch.randn(2, 3)
    assert plainly_equal(stock_graph(target, model, x), model, torch.randn(2, 3))
    assert captured(model, target, x, dynamic="batch").verdict == "wrong"


for_rare_values = pytest.mark.parametrize(
    "rare",
    [lambda x: x.abs().max() > 20, lambda x: x.abs().max() < 0.1, lambda x: x.max() < 0],
    ids=["large", "small", "negative"],
)


@pytest.mark.torchscript
@for_rare_values
def test_a_frozen_branch_survives_normal_samples(rare):
    model, x = module(lambda self, x: x * 2 if rare(x) else x), torch.randn(4, 8)
    traced = torch.jit.trace(model, x)
    assert all(plainly_equal(traced, model, torch.randn(4, 8)) for _ in range(100))
    result = captured(model, "trace", x)
    assert result.verdict == "wrong"
    assert "the outcome of a test is frozen at False" in result.clues[0].text


@for_rare_values
def test_a_candidate_without_a_rare_branch_survives_normal_samples(rare):
    original, candidate = module(lambda self, x: x * 2 if rare(x) else x), module(lambda self, x: x)
    assert all(plainly_equal(candidate, original, torch.randn(4, 8)) for _ in range(100))
    assert eager(original, candidate, torch.randn(4, 8)).verdict == "wrong"


@for_targets("fx", "trace")
def test_the_mode_is_frozen(target):
    model, x = module(lambda self, x: x * 2 if self.training else x + 1), torch.randn(2, 4)
    assert plainly_equal(fx.symbolic_trace(model), model, x)
    assert captured(model, target, x, mode="train").verdict == "ok"
    result = captured(model, target, x, mode="both")
    assert result.verdict == "wrong"
    assert "in train mode, after a capture in eval mode" in result.detail


def test_a_candidate_is_compared_in_train_mode_too():
    original = module(lambda self, x: x * 2 if self.training else x + 1)
    candidate, x = module(lambda self, x: x + 1), torch.randn(2, 4)
    assert plainly_equal(candidate, original, x)
    assert "in train mode" in eager(original, candidate, x).detail


def test_fx_freezes_randn():
    model, x = module(lambda self, x: x + torch.randn(4)), torch.randn(2, 4)
    torch.manual_seed(0)
    graph = fx.symbolic_trace(model)
    torch.manual_seed(0)
    assert torch.equal(graph(x), model(x))
    report = verify(model, (x,), placement=False, dynamic="batch")
    assert report.verdicts == or_skipped(fx="wrong", trace="ok", export="ok", onnx="inconclusive")


def test_fx_drops_a_write_to_the_input():
    def forward(self, x):
        x += 1
        return x * 2

    model, x = module(forward), torch.randn(2, 4)
    assert plainly_equal(fx.symbolic_trace(model), model, x)
    report = verify(model, (x,), placement=False)
    assert report.verdicts == or_skipped(fx="wrong", trace="ok", export="ok", onnx="ok")
    assert "input x" in report["fx"].detail
    assert report["fx"].location.code == "x += 1"


def test_fx_drops_a_buffer_update():
    def forward(self, x):
        self.calls += 1
        return x * 2

    model, x = module(forward, calls=nn.Buffer(torch.zeros(()))), torch.randn(2, 4)
    assert plainly_equal(fx.symbolic_trace(copy.deepcopy(model)), copy.deepcopy(model), x)
    report = verify(model, (x,), targets="fx,trace,export", placement=False)
    assert report.verdicts == or_skipped(fx="wrong", trace="ok", export="ok")
    assert report["fx"].location.code == "self.calls += 1"


@for_targets("fx", "trace")
def test_a_constant_accumulates(target):
    def forward(self, x):
        total = torch.tensor(0.0)
        total += x.sum()
        return total

    model, x = module(forward), torch.randn(2, 4)
    assert plainly_equal(fx.symbolic_trace(model), model, x)
    result = captured(model, target, x, dynamic="none")
    assert result.verdict == "wrong"
    assert result.location.code in ("total = torch.tensor(0.0)", "total += x.sum()")


def accumulating():
    def forward(self, x):
        self.seen += x.mean()
        return x + self.seen + torch.tensor(1.0)

    return module(forward, seen=nn.Buffer(torch.zeros(())))


@pytest.mark.torchscript
def test_a_trace_shares_state_with_the_original():
    shared, x = accumulating(), torch.randn(2, 4)
    traced = torch.jit.trace(shared, x, check_trace=False)
    assert torch.equal(traced.seen, shared.seen)  # Tracing updated both.
    assert verify(accumulating(), traced, (x,))["trace"].verdict == "wrong"


def test_an_exported_program_shares_state_with_the_original():
    shared, x = accumulating(), torch.randn(2, 4)
    program = torch.export.export(shared, (x,))
    assert verify(accumulating(), program, (x,), dynamic="none")["export"].verdict == "ok"
    shared(x)  # This updates both.
    assert verify(accumulating(), program, (x,), dynamic="none")["export"].verdict == "wrong"


@for_targets("trace", "export")
def test_verify_shares_no_state_with_the_original(target):
    model, x = accumulating(), torch.randn(2, 4)
    attributes = set(vars(model))
    assert verify(model, (x,), targets=["fx", target])[target].verdict == "ok"
    assert model.seen == 0
    assert set(vars(model)) == attributes


@for_targets("fx", "trace")
def test_no_grad_is_lost(target):
    def forward(self, x):
        with torch.no_grad():
            scale = x.abs().mean()
        return (x / scale).softmax(-1)  # Its sum has no gradient: the cotangent must be random.

    model, x = module(forward), torch.randn(2, 4)
    assert captured(model, target, x).verdict == "ok"
    result = captured(model, target, x, gradients=True)
    assert result.verdict == "wrong"
    assert "the gradient of input x" in result.detail


class Reverse(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x * 1

    @staticmethod
    def backward(ctx, gradient):
        return -gradient


@pytest.mark.parametrize("target", ["fx", "export"])
def test_a_custom_backward_is_lost(target):
    model = module(lambda self, x: Reverse.apply(self.fc(x)), fc=nn.Linear(4, 4))
    x = torch.randn(2, 4)
    assert captured(model, target, x).verdict == "ok"
    result = captured(model, target, x, gradients=True)
    assert result.verdict == "wrong"
    assert "the gradient of fc.weight" in result.detail


def test_a_candidates_gradients_are_compared_by_default():
    original, candidate = module(lambda self, x: x * x), module(lambda self, x: x * x.detach())
    x = torch.randn(2, 4)
    assert plainly_equal(candidate, original, x)
    assert "the gradient of input x" in eager(original, candidate, x).detail

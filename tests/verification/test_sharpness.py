"""Errors that hide behind large values or dull outputs, and differences that are no errors."""

import copy

import pytest
import torch
from grading import ANY_TRACER
from marks import for_targets
from small_models import module
from torch import fx, nn

from traceready import capture, changes, prepare, verify

pytestmark = pytest.mark.sampled


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def of(function, **attributes):
    return module(lambda self, x: function(x), **attributes)


def eager(original, candidate, *args, **options):
    options = {"mode": "eval", "gradients": False, "locate": False} | options
    return verify(original, candidate, args, targets=[], placement=False, **options)["eager"]


def captured(model, target, *args, **options):
    return verify(model, args, targets=target, placement=False, **options)[target]


def given(model, graph, *args, **options):
    return verify(model, graph, args, dynamic="none", locate=False, **options).results[0]


def onnx(model, *args, **options):
    return torch.onnx.export(model, args, verbose=False, **options)


LAYOUTS = {
    "columns": lambda boxes, scores: torch.cat([boxes, scores], -1),
    "channels": lambda boxes, scores: torch.cat([boxes, scores], -1).transpose(1, 2),
    "rows": lambda boxes, scores: torch.cat([boxes, scores], -1).permute(2, 0, 1),
    "flat": lambda boxes, scores: torch.cat([boxes.flatten(), scores.flatten()]),
}


def detector(layout, gain=1.0):
    def forward(x):
        y = x.tanh()
        return LAYOUTS[layout](y[..., :4].sigmoid() * 1280, (y[..., 4:] - 7).sigmoid() * gain)

    return of(forward)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_scores_beside_boxes(layout):
    model, x = detector(layout), torch.randn(2, 5, 6)
    assert given(model, onnx(model, x), x).verdict == "ok"
    result = given(model, fx.symbolic_trace(detector(layout, 1.05)), x)
    assert result.verdict == "wrong"
    assert "a small value" in result.detail


def test_scores_that_should_be_zero():
    x = torch.randn(2, 5, 6)
    assert eager(detector("columns", 0.0), detector("columns", 10.0), x).verdict == "wrong"


@pytest.mark.parametrize(
    ("small", "reordered"),
    [
        (lambda x: (x + 1000) - 1000 - x, lambda x: x * 0),
        (lambda x: x * 1000 - x * 1000, lambda x: x * 1000 - x * 10 * 100),
        (lambda x: (x + 900) * 1.1 - 990, lambda x: x * 1.1),
        (lambda x: (x - 14).sigmoid(), lambda x: ((x - 14) / 2).tanh() / 2 + 0.5),
    ],
    ids=["noise", "zero", "cancelled", "saturated"],
)
@pytest.mark.parametrize("shape", [(1, 1), (6, 3)])
def test_a_column_that_is_small_by_cancellation_or_rounding(small, reordered, shape):
    def beside(function):
        return of(lambda x: torch.cat([x * 1000 + 3000, function(x)], -1))

    assert eager(beside(small), beside(reordered), torch.randn(shape)).verdict == "ok"


@pytest.mark.parametrize("size", [1, 4])
def test_saturated_boxes_in_onnx(size):
    model = module(
        lambda self, x: (
            self.conv(x).sigmoid() * torch.tensor([1280.0] * 4 + [1] * 4)[:, None, None]
        ),
        conv=nn.Conv2d(3, 8, 1),
    )
    assert captured(model, "onnx", 9 * torch.randn(1, 3, size, size)).verdict == "ok"


def test_a_spectrum_with_one_large_peak():
    model, x = of(lambda x: torch.fft.rfft(x + 50)), torch.randn(3, 100)
    assert given(model, onnx(model, x), x).verdict == "ok"


class Deep(nn.Module):
    def __init__(self, activation, first=None):
        super().__init__()
        layers = [layer for _ in range(28) for layer in (nn.Linear(16, 16), activation())]
        self.layers, self.flips = nn.Sequential(first or nn.Identity(), *layers), False
        self.eval()

    def forward(self, x):
        return self.layers(x.flip(1) if self.flips else x)


def flipping(model):
    model = copy.deepcopy(model)
    model.flips = True
    return model


DEEP = {
    "relu": lambda: (Deep(nn.ReLU), torch.randn(2, 16)),
    "tanh": lambda: (Deep(nn.Tanh), torch.randn(2, 16)),
    "sigmoid": lambda: (Deep(nn.Sigmoid), torch.randn(2, 16)),
    "ids": lambda: (Deep(nn.ReLU, nn.Embedding(50, 16)), torch.randint(50, (2, 5))),
}


@pytest.mark.parametrize("name", DEEP)
def test_a_deep_net_is_made_to_depend_on_its_input(name):
    model, x = DEEP[name]()
    assert torch.allclose(flipping(model)(x), model(x), atol=1e-5)
    assert given(model, fx.symbolic_trace(model), x).verdict == "ok"
    assert given(model, fx.symbolic_trace(flipping(model)), x).verdict == "wrong"
    assert eager(model, flipping(model), x, dynamic="none").verdict == "wrong"


def test_built_in_weights_get_larger_inputs():
    model, x = DEEP["relu"]()
    assert given(model, onnx(model, x), x).verdict == "ok"
    assert given(model, onnx(flipping(model), x), x).verdict == "wrong"


def test_built_in_weights_that_no_input_moves_are_inconclusive():
    model, x = DEEP["tanh"]()
    result = given(model, onnx(flipping(model), x), x)
    assert result.verdict == "inconclusive"
    assert "hardly depends on the input" in result.detail
    assert eager(model, flipping(model), x, weights="own").verdict == "inconclusive"


def test_a_faint_dependence_is_enough_if_the_error_is_far_smaller():
    model, x = of(lambda x: 1 + 2e-5 * x.tanh()), torch.randn(2, 4)
    assert given(model, onnx(model, x), x).verdict == "ok"
    assert given(model, onnx(of(lambda x: 1 - 2e-5 * x.tanh()), x), x).verdict == "inconclusive"


@pytest.mark.parametrize("zero_head", [False, True])
def test_capture_hands_out_such_a_net_in_onnx(zero_head):
    model, x = DEEP["tanh"]()
    if zero_head:
        model.layers = model.layers[:3]
        nn.init.zeros_(model.layers[1].weight), nn.init.zeros_(model.layers[1].bias)
    assert torch.allclose(capture(model, (x,), "onnx")(x)[0], model(x), atol=1e-6)


@pytest.mark.parametrize(
    "constant",
    [
        lambda self, x: self.fc.weight.expand(x.shape[0], 4, 4) * 2,
        lambda self, x: (self.fc(x), torch.arange(x.shape[0]), torch.ones_like(x)),
        lambda self, x: self.fc(x).softmax(-1).sum(-1),
        lambda self, x: self.fc(x * 0),
    ],
    ids=["weights", "shape", "normalised", "times zero"],
)
@pytest.mark.parametrize("target", [ANY_TRACER, "onnx"])
def test_an_output_that_ignores_the_input_is_ok(constant, target):
    model = module(constant, fc=nn.Linear(4, 4))
    assert captured(model, target, torch.randn(2, 4)).verdict == "ok"


class Encoder(nn.Module):
    def __init__(self, masks=True):
        super().__init__()
        layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
        self.encoder, self.masks = nn.TransformerEncoder(layer, 1), masks
        self.eval()

    def forward(self, x, pad):
        return self.encoder(x, src_key_padding_mask=pad if self.masks else None)


def padded():
    return torch.randn(2, 6, 8), torch.arange(6) >= torch.tensor([[6], [4]])


@for_targets("fx", "trace", "script", "export", "onnx", "compile")
def test_the_fast_path_of_attention(target):
    model, args = Encoder(), padded()
    ready = prepare(model, args, check=())
    assert changes(ready).checked
    report = verify(model, ready, args, targets=target, placement=False, dynamic="none")
    assert report.ok, report
    assert torch.backends.mha.get_fastpath_enabled()


def test_attention_without_its_mask_is_wrong():
    model, args = Encoder(), padded()
    wrong = copy.deepcopy(model)
    wrong.masks = False
    assert given(model, torch.export.export(wrong, args), *args).verdict == "wrong"


CHOICES = {
    "topk": lambda s, x: s.topk(5),
    "sort": lambda s, x: torch.sort(s, dim=1, descending=True),
    "argsort": lambda s, x: s.argsort(1) % 3,
    "argmax": lambda s, x: s.argmax(1),
    "max": lambda s, x: s.max(dim=1),
    "gathered": lambda s, x: x.gather(1, s.topk(5, 1).indices),
}


@pytest.mark.parametrize("name", CHOICES)
def test_ties_at_saturation(name):
    def choosing(shift):
        return of(lambda x: CHOICES[name](x.sigmoid().roll(shift, 1), x))

    model, x = choosing(0), torch.randn(3, 200)
    assert given(model, onnx(model, x), x).verdict == "ok"
    assert given(model, fx.symbolic_trace(choosing(1)), x).verdict == "wrong"


def test_indices_beside_ties_are_still_compared():
    def order(x, reverse=False):
        keys = x.relu()
        return x.shape[1] - 1 - keys.flip(1).argsort(1) if reverse else keys.argsort(1)

    x = torch.randn(2, 12)
    result = eager(of(order), of(lambda x: order(x, True)), x)
    assert result.verdict == "ok"
    assert "ties" in result.notes[0]
    swapped = of(lambda x: torch.cat([order(x)[:, :-2], order(x)[:, -2:].flip(1)], 1))
    assert eager(of(order), swapped, x).verdict == "wrong"


@pytest.mark.parametrize("keys", [lambda x: (x.sigmoid() > 0.5).float(), lambda x: x.clamp(max=0)])
def test_argmax_promises_the_first_of_equals(keys):
    last = of(lambda x: x.shape[1] - 1 - keys(x).flip(1).argmax(1))
    assert eager(of(lambda x: keys(x).argmax(1)), last, torch.randn(4, 9)).verdict == "wrong"


def test_nothing_but_ties_is_inconclusive():
    model = of(lambda x: (x + 1, torch.ones_like(x).argsort(1)))
    other = of(lambda x: (x + 1, torch.ones_like(x).argsort(1).flip(1)))
    assert eager(model, other, torch.randn(2, 4), dynamic="none").verdict == "inconclusive"


class Mixed(nn.Module):
    def __init__(self, dtype, gains=(1.0, 1.0)):
        super().__init__()
        torch.manual_seed(0)
        self.a, self.b, self.dtype, self.gains = nn.Linear(16, 16), nn.Linear(16, 4), dtype, gains
        self.eval()

    def forward(self, x):
        with torch.autocast("cpu", self.dtype):
            y = self.b(self.a(x).relu())
        return y.float() * self.gains[0], x.sin() * self.gains[1]


@pytest.mark.parametrize(
    ("target", "dtype"), [("fx", torch.bfloat16), ("export", torch.bfloat16), ("onnx", torch.half)]
)
def test_autocast_with_a_float32_result(target, dtype):
    result = captured(Mixed(dtype), target, torch.randn(3, 16))
    assert result.verdict == "ok", result


def test_a_softmax_magnifies_the_rounding_of_autocast():
    model = module(lambda self, x: self.mixed(x)[0].softmax(1), mixed=Mixed(torch.bfloat16, (9, 1)))
    assert captured(model, "fx", torch.randn(50, 16)).verdict == "ok"


def test_near_ties_under_autocast():
    model = module(lambda self, x: self.mixed(x)[0].argsort(0), mixed=Mixed(torch.bfloat16))
    assert captured(model, "fx", torch.randn(20, 16)).verdict == "ok"


@pytest.mark.parametrize("gains", [(1.2, 1.0), (1.0, 1.001)], ids=["inside", "outside"])
def test_autocast_excuses_only_its_own_rounding(gains):
    graph = fx.symbolic_trace(Mixed(torch.bfloat16, gains))
    assert given(Mixed(torch.bfloat16), graph, torch.randn(3, 16)).verdict == "wrong"


@pytest.mark.parametrize(
    ("function", "dtype"),
    [
        (lambda x: torch.fft.rfft(x), torch.float32),
        (lambda x: x * x, torch.complex64),
        (lambda x: (x.float().sin().bfloat16(), x.float().sum(1)), torch.bfloat16),
    ],
    ids=["to complex", "complex", "bfloat16"],
)
def test_types_that_onnx_or_numpy_lack(function, dtype):
    model, x = of(function), torch.randn(2, 8).to(dtype)
    assert given(model, onnx(model, x), x).verdict == "ok"
    assert given(of(lambda x: function(2 * x)), onnx(model, x), x).verdict == "wrong"


@pytest.mark.parametrize("names", [None, ["left", "right"]])
def test_onnx_inputs_are_matched_by_name(names):
    model, other = module(lambda self, a, b: a - b), module(lambda self, b, a: b - a)
    a, b = torch.randn(2, 2, 8)
    graph = onnx(model, kwargs={"a": a, "b": b}, input_names=names)
    assert given(model, graph, kwargs={"b": b, "a": a}).verdict == "ok"
    assert given(other, graph, kwargs={"a": a, "b": b}).verdict == "wrong"


def test_a_dict_in_another_order():
    model = module(lambda self, batch, n: batch["Left"] - batch["more"][0] * n)
    a, b = torch.randn(2, 2, 8)
    graph = onnx(model, {"Left": a, "more": [b]}, 2)
    assert given(model, graph, {"more": [b], "Left": a}, 2).verdict == "ok"


def test_inputs_with_other_names_go_by_position():
    graph = onnx(module(lambda self, p, a: p - a), *torch.randn(2, 2, 8).clone().unbind())
    assert given(module(lambda self, a, b: a - b), graph, *torch.randn(2, 2, 8)).verdict == "ok"

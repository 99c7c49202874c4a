"""One set of tests for the CPU and for CUDA. Run the CUDA half with `pytest -m cuda`."""

import copy

import onnxruntime
import pytest
import torch
from grading import ANY_TRACER, QUICK_TARGETS, present
from marks import for_targets
from stock import stock_graph
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence

from traceready import TracereadyError, inspect, verify
from traceready.backends.onnx.session import Session


def convnet():
    layers = nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.GELU(), nn.AdaptiveAvgPool2d(1)
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(8, 4))


class Shift(nn.Module):
    def __init__(self, as_buffer):
        super().__init__()
        self.offset = nn.Buffer(torch.ones(4)) if as_buffer else torch.ones(4)

    def forward(self, x):
        return x + self.offset


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16], ids=str)
def test_each_float_type_passes_and_still_shows_an_error(device, dtype):
    model, x = convnet(), torch.randn(2, 3, 8, 8)
    targets = present("fx", "trace", "export") + ["onnx"] * (dtype == torch.float32)
    options = {"device": device, "dtype": dtype, "dynamic": "batch"}
    report = verify(model, copy.deepcopy(model), (x,), targets=targets, **options)
    assert report.ok, report
    assert report.device == device
    assert ("CUDA numerics were not run." in report.notes) == (device == "cpu")
    assert next(model.parameters()).device.type == "cpu"
    broken = copy.deepcopy(model)
    broken[2] = nn.Tanh()
    assert verify(model, broken, (x,), targets=[], **options)["eager"].verdict == "wrong"


def test_a_tensor_left_behind(device):
    x = torch.randn(2, 4)
    result = verify(
        Shift(as_buffer=False),
        (x,),
        targets=ANY_TRACER,
        device="auto" if device == "cuda" else device,
    )["placement"]
    assert result.verdict == "fails"
    assert result.location.code == "return x + self.offset"
    assert (
        ("offset stays on the CPU" in result.detail)
        == ("simulated" in result.detail)
        == (device == "cpu")
    )
    assert verify(Shift(as_buffer=True), (x,), targets=ANY_TRACER, device=device).ok


def test_a_graph_captured_on_the_cpu_and_then_moved(device):
    class Steps(nn.Linear):
        def forward(self, x):
            return nn.functional.linear(x, self.weight) + torch.arange(4, device=x.device)

    report = verify(Steps(4, 4), (torch.randn(2, 4),), targets=QUICK_TARGETS, device=device)
    assert report.ok, report
    moved = {result.name: result.moved.verdict for result in report if result.moved}
    assert moved == {target: "fails" if target == "trace" else "ok" for target in QUICK_TARGETS}
    assert ("captured on the CPU, then moved: fails" in str(report)) == ("trace" in moved)


def test_code_that_asks_for_cuda_by_name(device):
    class Follows(nn.Module):
        def forward(self, x):
            steps = torch.arange(4)
            return x + (steps.cuda() if x.is_cuda else steps)

    report = verify(Follows(), (torch.randn(2, 4),), targets=ANY_TRACER, device=device)
    assert report["placement"].verdict == "ok"


def test_sizes_beyond_an_embedding_never_reach_the_device(device):
    class Positions(nn.Embedding):
        def forward(self, x):
            return x + super().forward(torch.arange(x.shape[1], device=x.device))

    report = verify(Positions(6, 4), (torch.randn(2, 6, 4),), targets=ANY_TRACER, device=device)
    assert report.ok, report
    assert report.axes == {"x": (0, 1)}


@pytest.mark.parametrize("switch", ["allow_tf32", "fp32_precision"])
def test_tf32_and_autotuning_are_off_and_then_restored(device, switch):
    backends, seen = torch.backends, set()
    matmul = backends.cuda.matmul

    def settings():
        tf32 = (matmul.fp32_precision == "tf32", backends.cudnn.conv.fp32_precision == "tf32")
        return (*tf32, backends.cudnn.benchmark)

    class Spy(nn.Module):
        def forward(self, x):
            seen.add(settings())
            return x + 1

    before = backends.cudnn.benchmark
    try:
        backends.cudnn.benchmark = True
        setattr(matmul, switch, True if switch == "allow_tf32" else "tf32")
        assert verify(Spy(), (torch.randn(2, 4),), targets="fx", device=device).ok
        assert settings() == (True, True, True)
    finally:
        backends.cudnn.benchmark, matmul.allow_tf32 = before, False
    assert seen == {(False, False, False)}


def test_random_numbers_agree_and_the_generator_is_left_alone(device):
    def state():
        return torch.cuda.get_rng_state() if device == "cuda" else torch.get_rng_state()

    model, x = nn.Sequential(nn.Linear(4, 4), nn.Dropout()), torch.randn(8, 4)
    before = state()
    targets = present("fx", "trace", "export")
    report = verify(model, (x,), targets=targets, mode="train", device=device)
    assert report.ok, report
    assert torch.equal(state(), before)


@for_targets("fx", "trace")
def test_a_graph_that_lives_on_the_device(device, target):
    model, x = convnet().eval().to(device), torch.randn(2, 3, 8, 8, device=device)
    report = verify(model, stock_graph(target, model, x), (x,))
    assert report.ok, report
    assert torch.device(report.device).type == device


def test_a_joint_graph(device):
    class Loss(nn.Linear):
        def forward(self, x):
            return super().forward(x).square().mean()

    found = inspect(Loss(4, 4).to(device), (torch.randn(2, 4, device=device),), joint=True)
    assert [entry.matches for entry in found.outputs] == [True] * 3


def test_a_simulation_that_needs_values_is_skipped():
    class Reads(nn.Module):
        def forward(self, x):
            return x * float(x.cpu().numpy().max())

    result = verify(Reads(), (torch.randn(2, 4),), targets=[], device="cpu")["placement"]
    assert result.verdict == "skipped"


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")
def test_cuda_without_a_gpu_is_an_error():
    with pytest.raises(TracereadyError, match="torch finds 0 GPUs"):
        verify(convnet(), (torch.randn(2, 3, 8, 8),), device="cuda")


class Totals(nn.Module):
    def __init__(self, combine):
        super().__init__()
        self.combine = combine

    def forward(self, x):
        return self.combine(torch.tensor(0.5), x)


@pytest.mark.parametrize(
    ("combine", "verdict"),
    [
        (lambda scalar, x: scalar + x, "ok"),
        (lambda scalar, x: x.clone().mul_(scalar), "ok"),
        (lambda scalar, x: scalar.add_(x.sum()), "fails"),
        (lambda scalar, x: torch.stack([scalar, x.sum()]), "fails"),
        (lambda scalar, x: x[torch.tensor([1, 0])], "ok"),
        (lambda scalar, x: x.index_select(0, scalar.long()), "fails"),
        (lambda scalar, x: pack_padded_sequence(x, [3, 2], True).data, "ok"),
        (lambda scalar, x: pack_padded_sequence(x, x.new_full((2,), 2).long(), True).data, "fails"),
    ],
)
def test_placement_follows_the_rule_of_cuda(device, combine, verdict):
    chosen = "auto" if device == "cuda" else device
    report = verify(Totals(combine), (torch.randn(2, 3, 4),), targets=[], device=chosen, samples=0)
    assert report["placement"].verdict == verdict


class Final(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x * 2


def test_gradients_that_were_asked_for_and_not_compared_are_no_pass():
    model, x = Totals(lambda _, x: Final.apply(x)), torch.randn(2, 4)
    assert verify(model, model, (x,), targets=[]).ok
    result = verify(model, model, (x,), targets=[], gradients=True)["eager"]
    assert result.verdict == "inconclusive"
    assert result.detail.startswith("gradients were not compared")
    assert not verify(nn.Linear(4, 4), (x,), targets="onnx", gradients=True, samples=0).ok


def test_the_gradients_of_a_recurrent_layer_in_eval_mode(device):
    model, x = nn.GRU(4, 4).eval(), torch.randn(3, 2, 4)
    report = verify(model, model, (x,), targets=[], mode="eval", gradients=True, device=device)
    assert report.ok and not report["eager"].notes, report


@pytest.mark.parametrize("is_built_in", [False, True])
def test_a_runtime_that_fell_back_to_the_cpu_says_so(monkeypatch, is_built_in):
    providers = ["CUDAExecutionProvider"] * is_built_in + ["CPUExecutionProvider"]
    real = onnxruntime.InferenceSession
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: providers)
    monkeypatch.setattr(onnxruntime, "InferenceSession", lambda *a: real(*a[:2], providers[-1:]))
    program = torch.onnx.export(nn.Linear(4, 4), (torch.randn(2, 4),), verbose=False)
    reason = Session(program.model, torch.device("cuda")).why_on_cpu
    assert ("could not be loaded" if is_built_in else "no CUDA provider") in reason
    assert Session(program.model, torch.device("cpu")).why_on_cpu is None

"""`prepare`, `capture` and the commands, on the CPU and on CUDA."""

import inspect
import json
import math
from functools import partial

import pytest
import torch
from grading import ANY_TRACER
from marks import for_targets
from torch import fx, nn
from torch.nn.utils.rnn import pack_padded_sequence

from traceready import capture, changes, prepare, verify
from traceready.cli import main
from traceready.passes import FoldSizes, NameConstants, Pipeline
from traceready.runtime.copying import on

pytestmark = pytest.mark.sampled


class Windows(nn.Module):
    """It freezes a size, and makes a constant in `forward`."""

    def __init__(self):
        super().__init__()
        self.mix = nn.Linear(4, 4)

    def forward(self, x):
        windows = self.mix(x).reshape(-1, 2, 4)
        batch = int(windows.shape[0] / (x.shape[1] / 2))
        scale = torch.tensor([1.0, 2.0, 3.0, 4.0], device=x.device, dtype=x.dtype)
        return windows.reshape(batch, -1, 4) * scale / math.sqrt(x.shape[1])


class Positions(nn.Module):
    """A long input, or a large token, is an index out of range."""

    def __init__(self):
        super().__init__()
        self.tokens, self.places = nn.Embedding(5, 4), nn.Embedding(6, 4)

    def forward(self, ids):
        return self.tokens(ids) + self.places(torch.arange(int(ids.shape[1]), device=ids.device))


class FloatPositions(nn.Embedding):
    def forward(self, x):
        return x + super().forward(torch.arange(int(x.shape[1]), device=x.device))


class Packed(nn.Module):
    def __init__(self):
        super().__init__()
        self.rnn = nn.GRU(4, 3, batch_first=True)

    def forward(self, x, lengths):
        return self.rnn(pack_padded_sequence(x, lengths, True, enforce_sorted=False))[1]


def run(program, *args):
    if isinstance(program, torch.export.ExportedProgram):
        return program.module()(*args)
    return program(*args) if isinstance(program, nn.Module) else program(*args)[0]


@for_targets("fx", "trace", "script", "export", "onnx")
def test_a_captured_graph_is_right_at_another_size(device, target):
    model = Windows().eval().to(device)
    program = capture(model, (torch.randn(2, 6, 4, device=device),), target)
    x = torch.randn(3, 10, 4, device=device)
    torch.testing.assert_close(run(program, x).to(device), model(x))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_half_precision(device, dtype):
    model = Windows().eval().to(device, dtype)
    program = capture(model, (torch.randn(2, 6, 4, device=device, dtype=dtype),))
    x = torch.randn(3, 10, 4, device=device, dtype=dtype)
    torch.testing.assert_close(run(program, x), model(x))


def test_a_prepared_model_stays_on_its_device(device):
    model, x = Windows().eval().to(device), torch.randn(2, 6, 4, device=device)
    prepared = prepare(model, (x,))
    assert "shape-int-cast" in str(changes(prepared))
    assert {tensor.device.type for tensor in prepared.state_dict().values()} == {device}
    assert torch.equal(prepared(x), model(x))


def test_a_model_on_the_cpu_is_captured_for_the_device(device):
    model = Windows().eval()
    program = capture(model, (torch.randn(2, 6, 4),), device=device)
    x = torch.randn(3, 10, 4)
    torch.testing.assert_close(run(program, x.to(device)), model(x).to(device))


@pytest.mark.parametrize("kind", ["tokens", "floats"])
def test_no_derived_index_ends_the_use_of_the_device(device, kind):
    model = (Positions() if kind == "tokens" else FloatPositions(6, 4)).eval().to(device)
    x = (torch.randint(5, (2, 6)) if kind == "tokens" else torch.randn(2, 6, 4)).to(device)
    assert torch.equal(prepare(model, (x,))(x), model(x))
    torch.testing.assert_close(run(capture(model, (x,)), x[:1, :3]), model(x[:1, :3]))


def test_the_lengths_of_a_packed_sequence_stay_on_the_cpu(device):
    model = Packed().eval().to(device)
    example = (torch.randn(2, 5, 4, device=device), torch.tensor([5, 3]))
    report = verify(model, prepare(model, example), example, targets=[], device=device)
    assert report.ok, report
    assert report.device == device


def test_the_commands(device, tmp_path, capfd):
    model = [f"{__file__}:Windows", "--input", "2x6x4", "--device", device]
    assert main(["capture", *model, "-o", str(tmp_path / "graph.pt2")]) == 0
    x = torch.randn(3, 10, 4, device=device)
    assert run(torch.export.load(tmp_path / "graph.pt2"), x).device == x.device
    capfd.readouterr()
    main(["verify", *model, "--target", ANY_TRACER, "--output-format", "json"])
    report = json.loads(capfd.readouterr().out)
    assert report["device"] == device


def test_lengths_are_left_behind_when_the_model_is_moved(device):
    model, example = Packed().eval(), (torch.randn(2, 5, 4), torch.tensor([5, 3]))
    report = verify(model, model, example, targets=[], device=device, gradients=True)
    assert report.ok, report
    assert report.device == device


class Checks(nn.Module):
    """Its graph asserts on the device, and looks up positions that the model would have cut."""

    def __init__(self):
        super().__init__()
        self.places = nn.Embedding(6, 4)

    def forward(self, x):
        if x.shape[1] > 6:
            x = x[:, :6]
        return x + self.places(torch.arange(x.shape[1], device=x.device))


@pytest.mark.torchscript
def test_an_index_that_only_the_graph_gets_wrong(device):
    model, x = Checks().eval().to(device), torch.randn(2, 5, 4, device=device)
    result = verify(model, (x,), targets="trace")["trace"]
    assert result.verdict == "static"
    assert "index out of range" in result.detail
    assert model(x).isfinite().all()


def test_an_assert_in_a_graph(device):
    class Asserts(nn.Module):
        def forward(self, x):
            torch._assert_async((x.abs() < 50).all())
            return x + 1

    x = torch.randn(2, 4, device=device)
    assert torch.equal(run(capture(Asserts(), (x,)), x), x + 1)


def test_the_passes(device):
    model, x = Windows().eval().to(device), torch.randn(2, 6, 4, device=device)
    graph = fx.symbolic_trace(prepare(model, (x,)))
    done = Pipeline([NameConstants(), FoldSizes((x,))], (x,))(graph).graph_module
    torch.testing.assert_close(done(x), model(x))


class OnlyCuda(nn.Linear):
    def __init__(self):
        super().__init__(4, 4)

    def forward(self, x):
        half = x[:, : int(x.shape[1] / 2)]
        return super().forward(half + torch.ones(4).cuda())


@pytest.mark.cuda
def test_a_model_that_runs_only_on_cuda(tmp_path, in_project, capfd):
    source = f"import torch\nfrom torch import nn\n\n\n{inspect.getsource(OnlyCuda)}"
    (tmp_path / "only.py").write_text(source)
    model = ["only.py:OnlyCuda", "--input", "2x6x4"]
    assert main(["capture", *model, "--device", "cuda", "-o", "graph.pt2"]) == 0
    assert run(torch.export.load("graph.pt2"), torch.randn(3, 6, 4, device="cuda")).is_cuda
    assert main(["verify", *model, "--target", "export"]) == 0
    assert main(["inspect", *model]) == 0
    assert main(["fix", "only.py", "--target", "export", "--model", *model]) == 0, (
        capfd.readouterr()
    )
    assert "int(" not in (tmp_path / "only.py").read_text()


@pytest.mark.cuda
def test_a_model_that_moves_its_own_inputs():
    class Moves(nn.Linear):
        def forward(self, x):
            return super().forward(x.to(self.weight.device))

    model, x = Moves(4, 4).cuda(), torch.randn(2, 4)
    torch.testing.assert_close(run(capture(model, (x,)), x), model(x))


@pytest.mark.cuda
@pytest.mark.parametrize("work", [capture, partial(verify, targets="export")])
def test_the_cpu_is_chosen_without_a_copy_on_the_gpu(work):
    model, x = nn.Linear(1024, 1024).cuda(), torch.randn(2, 1024, device="cuda")
    model(x)
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    work(model, (x,), device="cpu", samples=1)
    assert torch.cuda.max_memory_allocated() - before < model.weight.nbytes / 2
    assert model.weight.is_cuda


@pytest.mark.cuda
def test_a_copy_on_the_cpu_keeps_views_and_attributes():
    class Shares(nn.Module):
        def __init__(self):
            super().__init__()
            self.both = nn.Buffer(torch.zeros(2, 4, device="cuda"))
            self.first, self.both.scale = self.both[0], 3.0

        def forward(self, x):
            self.both.copy_(x[:2])
            return x + self.first * getattr(self.both, "scale", 1.0)

    model, x = Shares(), torch.randn(2, 4, device="cuda")
    assert torch.equal(on(model, torch.device("cpu"))(x.cpu()), model(x).cpu())

"""`prepare`, `capture` and the commands, on the CPU and on CUDA."""

import json
import math

import pytest
import torch
from grading import ANY_TRACER
from marks import for_targets
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence

from traceready import capture, changes, prepare, verify
from traceready.cli import main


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

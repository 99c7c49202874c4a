"""The simulated GPU computes what the CPU does, and refuses what CUDA does."""

import copy
import io
import subprocess
import sys

import pytest
import simulated_cuda
import torch
from torch import nn
from torch.nn import functional as F

pytestmark = pytest.mark.cuda


@pytest.fixture(autouse=True)
def _simulated(request):
    if not request.config.getoption("--simulated-cuda"):
        pytest.skip("it needs --simulated-cuda")


def ones(*size):
    return torch.ones(size, device="cuda")


LAYERS = {
    "conv": lambda: nn.Sequential(nn.Conv1d(4, 4, 3, groups=4), nn.BatchNorm1d(4), nn.MaxPool1d(2)),
    "norms": lambda: nn.Sequential(nn.GroupNorm(2, 4), nn.LayerNorm(8), nn.RMSNorm(8)),
    "gru": lambda: nn.GRU(8, 3, bidirectional=True),
    "lstm": lambda: nn.LSTM(8, 3, num_layers=2),
    "attention": lambda: nn.TransformerEncoderLayer(8, 2, 8, dropout=0.0, batch_first=True),
}


@pytest.mark.parametrize("name", LAYERS)
def test_results_and_gradients_are_those_of_the_cpu(name):
    def run(model, x):
        y = model(x)[0]
        return y, torch.autograd.grad(y.sin().sum(), list(model.parameters()))

    model, x = LAYERS[name]().double(), torch.randn(2, 4, 8).double()
    moved = copy.deepcopy(copy.deepcopy(model).cuda())
    torch.testing.assert_close(run(moved, x.cuda()), run(model, x), check_device=False)


@pytest.mark.parametrize("name", LAYERS)
def test_an_exported_layer_is_saved_and_loaded(name):
    model, x, file = LAYERS[name]().eval().cuda(), torch.randn(2, 4, 8).cuda(), io.BytesIO()
    torch.export.save(torch.export.export(model, (x,)), file)
    torch.testing.assert_close(torch.export.load(file).module()(x), model(x))


def test_tensors_are_plain_and_keep_their_memory():
    before = simulated_cuda.state.allocated
    x, file = ones(4), io.BytesIO()
    assert type(x) is torch.Tensor and x.device == torch.device("cuda:0")
    assert x.to("cuda") is x and x.cuda() is x
    assert simulated_cuda.state.allocated == before + 16
    view = x[:2]
    x.resize_(100).fill_(2)
    assert view.tolist() == [2, 2]
    assert torch.add(view, 1, out=ones(0)).tolist() == [3, 3]
    torch.save(x, file)
    file.seek(0)
    assert torch.equal(torch.load(file), x)


def test_what_may_stay_on_the_cpu():
    x = ones(3)
    x[torch.tensor([0])] = torch.tensor(2.0)
    assert (torch.tensor(2.0) * x[torch.tensor([0, 1])] % 3).tolist() == [1, 2]
    assert torch.where(x > 1, 0.0, x).masked_fill(x < 2, torch.tensor(5)).tolist() == [0, 5, 5]
    assert torch.zeros(3).copy_(x).tolist() == [2, 1, 1]


@pytest.mark.parametrize(
    "call",
    [
        lambda: ones(3) + torch.ones(3),
        lambda: torch.tensor(1.0).add_(ones()),
        lambda: torch.stack([ones(), torch.tensor(1.0)]),
        lambda: torch.ones(3)[ones(1).long()],
        lambda: nn.Conv1d(1, 1, 1)(ones(1, 1, 3)),
        lambda: nn.Embedding(3, 2).cuda()(torch.tensor([1])),
        lambda: ones(3).numpy(),
    ],
)
def test_devices_do_not_mix(call):
    with pytest.raises((RuntimeError, TypeError), match="device"):
        call()


@pytest.mark.parametrize(
    "call",
    [
        lambda bad: F.embedding(bad, ones(3, 2)),
        lambda bad: F.embedding(bad, ones(3, 2).half()),
        lambda bad: F.embedding_bag(bad[None], ones(3, 2)),
        lambda bad: ones(3)[bad],
        lambda bad: ones(3).index_put_((bad,), ones(1)),
        lambda bad: ones(2, 3).index_select(1, bad),
        lambda bad: ones(3).index_add(0, bad, ones(1)),
        lambda bad: ones(3).index_copy(0, bad, ones(1)),
        lambda bad: ones(3).take(bad),
        lambda bad: ones(3).gather(0, bad),
        lambda bad: F.one_hot(bad, 3),
        lambda bad: F.cross_entropy(ones(1, 3), bad),
        lambda bad: F.binary_cross_entropy(bad.float(), ones(1)),
        lambda bad: torch.multinomial(-bad.float(), 1),
        lambda bad: torch._assert_async(bad < 0, "message"),
    ],
)
def test_an_assert_ends_the_use_of_the_device(call):
    bad = torch.tensor([7], device="cuda")
    for step in (lambda: call(bad), bad.cpu, torch.cuda.synchronize):
        with pytest.raises(RuntimeError, match="device-side assert triggered"):
            step()
    simulated_cuda.state.reset()
    assert bad.item() == 7


def test_the_device_has_its_own_generator():
    def draw():
        torch.cuda.manual_seed(1)
        return F.dropout(torch.randn(8, device="cuda"))

    before = torch.get_rng_state()
    assert torch.equal(draw(), draw())
    assert torch.equal(torch.get_rng_state(), before)


def test_a_started_process_has_the_device():
    code = "import torch; assert torch.ones(1).cuda().is_cuda"
    subprocess.run([sys.executable, "-c", code], check=True)

"""The copies of a large model use its weights, and nobody can tell."""

import copy
import random
import weakref

import pytest
import torch
from grading import present
from marks import for_targets
from torch import nn

from traceready import capture, prepare, verify
from traceready.runtime import Call, copy_model, lending, preserving, working_on
from traceready.runtime.copying import on
from traceready.runtime.private import OperatorMode, tensors_in
from traceready.verification.weights import Noise, perturb, with_gain

pytestmark = pytest.mark.skipif(not lending.CAN_EXCHANGE_MEMORY, reason="this torch cannot lend")


@pytest.fixture(autouse=True)
def _every_model_is_large(monkeypatch):
    monkeypatch.setattr(lending, "LARGE", 0)


def at_work(model):
    return working_on(Call((), {}, ()), model)


def weights(model):
    return {name: tensor.clone() for name, tensor in model.state_dict().items()}


def are_equal(first, second):
    return first.keys() == second.keys() and all(torch.equal(first[n], second[n]) for n in first)


class Wide(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(96, 96), nn.Linear(96, 96)
        self.second.weight = self.first.weight
        self.table = nn.Buffer(torch.randint(-3, 4, (96, 96)))

    def forward(self, x):
        return self.second(self.first(x).tanh()) @ self.table.float()


STEPS = [
    lambda model: model.first.weight.data.mul_(3),
    lambda model: model.first.weight.data.t()[3].zero_(),
    lambda model: torch.add(model.table, 1, out=model.table),
    lambda model: model.table.view(-1)[5:9].copy_(model.first.weight.data[0, :4]),
    lambda model: torch._foreach_add_([model.table, model.second.weight.data], 1),
    lambda model: perturb(model, with_gain(model, Noise(), 2)),
]


@pytest.mark.parametrize("seed", range(12))
def test_any_series_of_copies_and_writes_gives_what_real_copies_do(seed):
    choices, lent = random.Random(seed), [Wide()]
    real, x = [copy.deepcopy(lent[0])], torch.randn(2, 96)
    with at_work(lent[0]):
        for _ in range(14):
            index = choices.randrange(len(lent))
            if choices.random() < 0.5:
                lent.append(copy_model(lent[index]))
                real.append(copy.deepcopy(real[index]))
            else:
                step = choices.choice(STEPS)
                step(lent[index]), step(real[index])
        for mine, theirs in zip(lent, real, strict=True):
            assert are_equal(weights(mine), weights(theirs))
            torch.testing.assert_close(mine(x), theirs(x))


def test_copies_and_their_conversions_share_memory(device):
    model = Wide()
    with at_work(model):
        twin = copy_model(model)
        assert twin.table.data_ptr() == model.table.data_ptr()
        assert twin.first.weight.data_ptr() == model.first.weight.data_ptr()
        first, second = (on(one, torch.device(device)) for one in (model, twin))
        assert first.table.data_ptr() == second.table.data_ptr()
        first.table.zero_()
        assert torch.equal(second.table.cpu(), model.table)
    assert copy_model(model).table.data_ptr() != model.table.data_ptr()


class Learns(nn.Module):
    """It writes into large weights: always, late, and only on some inputs."""

    def __init__(self):
        super().__init__()
        self.words, self.mix = nn.Embedding(96, 96, max_norm=0.5), nn.Linear(96, 96)
        self.norm = nn.BatchNorm1d(5000)

    def forward(self, x):
        if x.shape[0] > 2:
            self.mix.weight.data.mul_(0.5)
        y = self.mix(x) + self.words(torch.arange(96, device=x.device)).mean(0)
        return self.norm(y.repeat(1, 53)[:, :5000])


@pytest.mark.parametrize("mode", ["eval", "train"])
def test_a_model_that_writes_into_its_weights_keeps_them(device, mode):
    model, x = Learns().train(mode == "train").to(device), torch.randn(2, 96, device=device)
    before = weights(model)
    prepared = prepare(model, (x,))
    report = verify(model, prepared, (x,), targets=present("trace"), mode=mode, samples=3)
    assert report["eager"].verdict == "ok", report
    assert are_equal(weights(model), before)


class Allocations(OperatorMode):
    """The most bytes that operators have had allocated at one time, in blocks of one size."""

    def __init__(self, size):
        super().__init__()
        self.size, self.live, self.peak = size, weakref.WeakSet(), 0

    def handle(self, func, args, kwargs):
        result = func(*args, **kwargs)
        for tensor in tensors_in(result):
            if (
                type(tensor) is torch.Tensor
                and tensor.is_cpu
                and tensor.untyped_storage().nbytes() == self.size
            ):
                self.live.add(tensor.untyped_storage())
        blocks = {one.data_ptr(): one.nbytes() for one in self.live}
        self.peak = max(self.peak, sum(blocks.values()))
        return result


def test_verify_holds_no_second_set_of_weights(monkeypatch):
    """The stack is deep enough to need larger weights, and its gradients are compared."""
    monkeypatch.setattr(preserving, "_BUDGET", 0)
    model = nn.Sequential(*(nn.Linear(160, 160) for _ in range(16))).eval()
    size = sum(layer.weight.nbytes for layer in model)
    with Allocations(model[0].weight.nbytes) as seen:
        report = verify(model, model, (torch.randn(2, 160),), targets="fx", samples=1)
    assert report.ok, report
    assert size <= seen.peak < 1.5 * size  # The model's own are seen too, through their views.


def test_a_gradient_that_differs_in_one_row_shows():
    class Cut(nn.Linear):
        def forward(self, x):
            weight = torch.cat([self.weight[:1].detach(), self.weight[1:]])
            return nn.functional.linear(x, weight, self.bias)

    model, cut = nn.Linear(160, 160), Cut(160, 160)
    cut.load_state_dict(model.state_dict())
    result = verify(model, cut, (torch.randn(2, 160),), targets=[])["eager"]
    assert result.verdict == "wrong"
    assert "the gradient of weight" in result.detail


@for_targets("fx", "trace", "script", "export", "onnx")
def test_a_captured_graph_has_weights_of_its_own(target):
    model, x = Wide().eval(), torch.randn(2, 96)
    program, want = capture(model, (x,), target, samples=1), model(x)
    for tensor in model.state_dict().values():
        tensor.zero_()
    if target == "onnx":
        torch.testing.assert_close(program.exported_program.module()(x), want)
    got = program.module()(x) if target == "export" else program(x)
    torch.testing.assert_close(got[0] if target == "onnx" else got, want, atol=1e-4, rtol=1e-4)


def test_a_prepared_model_has_buffers_of_its_own():
    model = Wide()
    prepared = prepare(model, (torch.randn(2, 96),))
    assert prepared.table.data_ptr() != model.table.data_ptr()
    assert prepared.first.weight.data_ptr() == model.first.weight.data_ptr()


def test_a_subclass_of_parameter_is_protected_too():
    class Marked(nn.Parameter):
        pass

    model = nn.Linear(96, 96)
    model.weight = Marked(torch.zeros(96, 96))
    assert verify(model, model, (torch.randn(2, 96),), targets=[], samples=1).ok
    assert not model.weight.any()


def test_state_that_is_written_without_an_operator_is_the_copys_own():
    class Remembers(nn.Linear):
        def forward(self, x):
            self.last.numpy()[0] += 1
            return super().forward(x)

    model = Remembers(96, 96)
    model.last = nn.Buffer(torch.zeros(96, 96))
    verify(model, model, (torch.randn(2, 96),), targets=[], samples=1, placement=False)
    assert not model.last.any()


def test_larger_weights_raise_no_false_alarm_where_memory_is_read_directly():
    class ThroughNumpy(nn.Linear):
        def forward(self, x):
            return x @ torch.from_numpy(self.weight.detach().numpy()).T + self.bias

    model = nn.Sequential(*(nn.Linear(96, 96) for _ in range(16)))
    other = nn.Sequential(ThroughNumpy(96, 96), *copy.deepcopy(model)[1:])
    other.load_state_dict(model.state_dict())
    options = {"targets": [], "samples": 1, "gradients": False, "placement": False}
    report = verify(model, other, (torch.randn(2, 96),), **options)
    assert report.ok, report

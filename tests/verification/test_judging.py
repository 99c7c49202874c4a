"""`verify`, `prepare` and the workflows all get their verdicts from one judge."""

import copy
import logging

import pytest
import torch
from grading import load
from torch import fx, nn

from traceready import changes, prepare, verify
from traceready.cli import main
from traceready.log import logger
from traceready.runtime import Call, adopt
from traceready.verification import Probe, Verdict
from traceready.verification.judging import Judge
from traceready.verification.trials import Trial

X = torch.ones(2, 3)


class Doubles(nn.Module):
    def forward(self, x):
        return x.mul_(2)


def judged(forward):
    example = Call.of(Doubles(), (X,))
    calls = [example, example.map(torch.neg), example.map(lambda x: x.repeat(2, 1))]
    trial = Trial(Doubles(), [Probe.of("an input", call, example) for call in calls], False)
    return Judge().attempt(trial, lambda: adopt(fx.symbolic_trace(forward), example))


def asserting(test):
    def forward(x):
        torch._assert(test(x), "refused")
        return x.mul_(2)

    return forward


GRAPHS = {
    "right": (lambda x: x.mul_(2), "ok", "ok"),
    "raises at another shape": (asserting(lambda x: x.size(0) == 2), "static", "static"),
    "raises at other values": (asserting(lambda x: x.sum() > 0), "fails", "fails"),
    "does not capture": (lambda x: x if x.dim() else -x, "fails", "fails"),
    "loses a write": (lambda x: x * 2, "wrong", "ok"),
    "loses a write, and later an output": (lambda x: x.abs() * 2, "wrong", "wrong"),
}


@pytest.mark.parametrize("name", GRAPHS)
def test_the_verdict_and_the_verdict_on_outputs(name):
    forward, *verdicts = GRAPHS[name]
    judge = judged(forward)
    assert [judge.verdict, judge.verdict_on_outputs] == verdicts


def test_the_order_of_verdicts():
    ranked = sorted(set(Verdict) - {Verdict.SKIPPED}, key=lambda verdict: verdict.rank)
    assert ranked == ["wrong", "fails", "inconclusive", "static", "ok"]


def test_a_graph_is_worse_if_any_caller_is_worse_off():
    right, static, fails, _, loses, wrong = (judged(forward) for forward, *_ in GRAPHS.values())
    for worse, better in [(static, right), (fails, static), (loses, fails), (wrong, loses)]:
        assert worse.is_worse_than(better)
    assert fails.is_worse_than(loses)
    assert not right.is_worse_than(static) and not static.is_worse_than(static)


NOTES_TF32 = """
import torch

SEEN = set()


class Model(torch.nn.Module):
    def forward(self, x):
        SEEN.add(torch.backends.cudnn.allow_tf32)
        return x.reshape(int(x.shape[0] * 2), -1)
"""


def test_prepare_compares_without_tf32_as_verify_does():
    module = load(NOTES_TF32)
    assert torch.backends.cudnn.allow_tf32
    assert changes(prepare(module.Model(), (torch.ones(2, 4),), check=())).checked
    assert {False} == module.SEEN and torch.backends.cudnn.allow_tf32


@pytest.fixture
def log():
    """The messages of the logger, which is as it was afterwards."""
    state, messages = dict(vars(logger)), []
    handler = logging.Handler()
    handler.emit = lambda record: messages.append(record.getMessage())
    logger.handlers = [handler]
    yield messages
    vars(logger).update(state)
    logger.setLevel(state["level"])


def test_the_logger_tells_what_was_swallowed_while_a_model_is_silenced(log):
    verify(nn.Linear(3, 3), (X,), targets="fx")
    assert log == []
    logger.setLevel(logging.DEBUG)
    verify(nn.Linear(3, 3), (X,), targets="fx")
    start = "trying input=2x5 on the original: RuntimeError: "
    assert any(f"{start}mat1" in line or f"{start}addmm: mat1" in line for line in log)


def test_verbose_shows_the_log_of_the_worker(log, capfd):
    command = ["verify", "torch.nn:Linear(3, 3)", "--input", "2x3", "--target", "fx"]
    assert main([*command, "--verbose"]) == 0
    assert "traceready: went on after an error in trying input=2x5" in capfd.readouterr().err


@pytest.mark.parametrize("seed", range(4))
def test_an_error_that_rounding_hides_at_some_sizes_is_no_pass(seed):
    class Noisy(nn.Sequential):
        def forward(self, x):
            for layer in self:
                x = layer(x).relu()
            return x * (self.factor if x.shape[0] > 2 else 1.0)

    model = Noisy(*(nn.Linear(96, 96, bias=False) for _ in range(12)))
    for layer in model:
        nn.init.kaiming_normal_(layer.weight)
    candidate, x = copy.deepcopy(model.bfloat16().eval()), torch.randn(2, 96).bfloat16()
    model.factor, candidate.factor = 1.0, 1.4
    assert not verify(model, candidate, (x,), targets=[], placement=False, seed=seed).ok

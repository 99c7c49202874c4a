"""A call leaves the process as it was, and other threads alone."""

import gc
import itertools
import logging
import random
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from random import gauss

import numpy
import pytest
import torch
from torch import nn

from traceready import TracereadyError, capture, inspect, prepare, verify
from traceready.runtime.private import PRECISION_SWITCHES, precision_of, set_precision
from traceready.runtime.randomness import Generators, generators_of

pytestmark = pytest.mark.sampled


class Half(nn.Linear):
    def __init__(self, during=lambda: None):
        super().__init__(4, 4)
        self.during = during

    def forward(self, x):
        self.during()
        return super().forward(x[:, : int(x.shape[1] / 2)])


def example():
    return (torch.ones(2, 6, 4).cumsum(1),)


def old_switches():
    backends, found = torch.backends, []
    for read in (
        torch.get_float32_matmul_precision,
        lambda: backends.cuda.matmul.allow_tf32,
        lambda: backends.cudnn.allow_tf32,
    ):
        try:
            found.append(read())
        except RuntimeError:
            found.append("mixed")
    return found


def process_state():
    backends = torch.backends
    return {
        "streams": [(one, vars(one).get("write")) for one in (sys.stdout, sys.stderr)],
        "logging": (logging.root.manager.disable, logging.Logger.isEnabledFor),
        "warnings": list(warnings.filters),
        "hooks": (sys.gettrace(), sys.getprofile(), nn.Module.__call__, nn.Module.__getattr__),
        "random": (random.getstate(), numpy.random.get_state()[1].tolist()),
        "torch's generator": torch.get_rng_state().tolist(),
        "precision": (old_switches(), list(map(precision_of, PRECISION_SWITCHES))),
        "kernels": (backends.mkldnn.enabled, backends.cudnn.enabled, backends.cudnn.deterministic),
        "attention": backends.mha.get_fastpath_enabled(),
        "modes": (torch._C._len_torch_dispatch_stack(), torch._C._len_torch_function_stack()),
        "gradients": torch.is_grad_enabled(),
        "collector": (gc.isenabled(), gc.get_freeze_count()),
    }


CALLS = {
    "prepare": lambda model: prepare(model, example(), targets="export"),
    "verify": lambda model: verify(model, example(), targets="export", samples=2),
    "capture": lambda model: capture(model, example(), samples=2),
}


@pytest.mark.parametrize("name", CALLS)
def test_ctrl_c_at_any_point_leaves_nothing_changed(name):
    def interrupted_at(last):
        counter = itertools.count(1)

        class Interrupted(Half):
            def forward(self, x):
                if tick() == last:
                    raise KeyboardInterrupt
                return super().forward(x)

        tick = counter.__next__
        return Interrupted().eval(), tick

    model, tick = interrupted_at(0)
    CALLS[name](model)
    runs = tick() - 1
    for last in sorted({1, runs // 2 + 1, runs - 1, runs} - {0}):
        model, before = interrupted_at(last)[0], process_state()
        with pytest.raises(KeyboardInterrupt):
            CALLS[name](model)
        assert process_state() == before, last


@pytest.mark.parametrize("name", CALLS)
def test_an_error_leaves_nothing_changed(name):
    model, before = Half(lambda: 1 / 0), process_state()
    with pytest.raises(TracereadyError, match="ZeroDivisionError"):
        CALLS[name](model)
    assert process_state() == before


SETTINGS = {
    "medium": lambda: torch.set_float32_matmul_precision("medium"),
    "old": lambda: setattr(torch.backends.cuda.matmul, "allow_tf32", True),
    "old off": lambda: setattr(torch.backends.cudnn, "allow_tf32", False),
    "new": lambda: setattr(torch.backends, "fp32_precision", "tf32"),
    "new for one": lambda: setattr(torch.backends.cudnn.conv, "fp32_precision", "ieee"),
}


@pytest.mark.parametrize("chosen", [*zip(SETTINGS), ("medium", "new for one"), ("new", "old off")])
def test_tf32_is_off_and_then_restored_in_both_interfaces(chosen):
    seen = set()

    class Spy(nn.Module):
        def forward(self, x):
            seen.update({*map(precision_of, PRECISION_SWITCHES), *old_switches()})
            return x + 1

    model = Spy()
    try:
        for name in chosen:
            SETTINGS[name]()
        before = process_state()["precision"]
        assert inspect(model, example()).ok
        assert verify(model, model, example(), targets=[], samples=0).ok
        assert process_state()["precision"] == before
        assert torch.backends.mkldnn.enabled
    finally:
        torch.set_float32_matmul_precision("highest")
        for switch in PRECISION_SWITCHES:
            set_precision(switch, "none")
        torch.backends.cudnn.allow_tf32 = True
    assert seen and seen <= {"none", "ieee", "highest", False}


def test_threads_can_call_at_once():
    models = [Half().eval() for _ in range(3)]
    CALLS["capture"](models[0])
    before, x = process_state(), torch.ones(3, 10, 4)
    with ThreadPoolExecutor(3) as pool:
        jobs = [pool.submit(call, one) for call, one in zip(CALLS.values(), models, strict=True)]
    prepared, report, program = (job.result() for job in jobs)
    assert process_state() == before
    assert torch.equal(prepared(x), models[0](x))
    assert report["export"].verdict == "static"
    torch.testing.assert_close(program.module()(x), models[2](x))


class Yielding(Half):
    """In the middle of each run, it lets another thread take a turn."""

    def forward(self, x):
        print("from the model")
        logging.getLogger("app").warning("from the model")
        warnings.warn("from the model", stacklevel=1)
        Yielding.take_turn()
        return super().forward(x)


@contextmanager
def another_thread(turn):
    """`turn` is a generator, whose code does not count as the model's."""
    with ThreadPoolExecutor(1) as pool:
        pool.submit(int).result()
        waiting = pool.submit
        Yielding.take_turn = staticmethod(lambda: waiting(next, turn).result())
        yield


def test_another_thread_keeps_its_output_and_its_random_numbers(capsys, monkeypatch):
    draws, records = [], []

    def turns():
        while True:
            print("from the other")
            logging.getLogger("app").warning("from the other")
            warnings.warn("from the other", stacklevel=1)
            assert logging.getLogger("app").isEnabledFor(level=logging.ERROR)
            yield draws.append(
                (random.random(), numpy.random.rand(), torch.rand(1, dtype=float).item())
            )

    handler = logging.Handler()
    handler.emit = lambda entry: records.append(entry.getMessage())
    monkeypatch.setattr(logging.getLogger("app"), "handlers", [handler])
    model = Yielding().eval()
    with another_thread(turns()), warnings.catch_warnings(record=True, action="always") as warned:
        assert verify(model, model, example(), targets=[], samples=2).ok
    assert len(draws) > 5
    assert all(len(set(column)) == len(draws) for column in zip(*draws, strict=True))
    assert capsys.readouterr().out.splitlines() == records == ["from the other"] * len(draws)
    assert {str(one.message) for one in warned} == {"from the other"}


def _noise(x):
    return x + gauss(0, 1)


class Draws(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.in_training(x) if self.training else x

    def in_training(self, x):
        return self.function(x)

    def never_called(self):
        return random.random(), numpy.random.rand(), torch.rand(1)


def _imports_inside(x):
    import random as source

    return x * source.random()


@pytest.mark.parametrize(
    ("function", "used"),
    [
        (lambda x: nn.functional.normalize(nn.functional.grid_sample(x, x)), Generators(0)),
        (nn.MultiheadAttention(4, 2), Generators(0)),
        (lambda x: x * random.random(), Generators.PYTHON),
        (lambda x: _noise(x), Generators.PYTHON),
        (_imports_inside, Generators.PYTHON),
        (lambda x: x * numpy.random.beta(1, 1), Generators.NUMPY),
        (lambda x: x + torch.randn_like(x), Generators.TORCH),
        (lambda x: x.clone().uniform_(), Generators.TORCH),
        (lambda x: torch.distributions.Normal(x, 1).rsample(), Generators.TORCH),
        (lambda x: nn.Linear(4, 4)(x), Generators.TORCH),
        (torch.bernoulli, Generators.TORCH),
        (nn.Dropout(), Generators.TORCH),
        (nn.MultiheadAttention(4, 2, dropout=0.1), Generators.TORCH),
    ],
)
def test_the_generators_that_a_model_names(function, used):
    assert generators_of([Draws(function).eval()]) == used


def test_a_model_that_draws_is_still_seeded_beside_other_threads():
    model = Draws(lambda x: x * random.random() * numpy.random.rand() * torch.rand(1))
    with ThreadPoolExecutor(1) as pool:
        report = pool.submit(verify, model, model, example(), targets=[]).result()
    assert report.ok, report

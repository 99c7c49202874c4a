"""Work that the user has not asked for is given up when it is slow, and leaves nothing behind."""

import io
from types import SimpleNamespace

import pytest
import torch
from torch import nn

from traceready import changes, prepare
from traceready.preparation.deadline import SECONDS, Deadline, TooSlow


@pytest.fixture
def runs(monkeypatch):
    """A list that stands in for the clock: each item takes longer than the deadline allows."""
    items = []
    clock = SimpleNamespace(thread_time=lambda: len(items) * (SECONDS + 1))
    monkeypatch.setattr("traceready.preparation.deadline.time", clock)
    return items


def test_slow_eager_runs_at_other_sizes_are_given_up(runs):
    model, x = nn.Sequential(nn.Linear(4, 4), nn.ReLU()).eval(), torch.randn(2, 3, 4)
    calls = []

    def charge(module, args, output):
        runs.append(None)
        calls.append(tuple(args[0].shape))

    with nn.modules.module.register_module_forward_hook(charge):
        ready = prepare(model, (x,))
    assert len(set(calls) - {x.shape}) <= 1
    assert torch.is_grad_enabled()
    torch.testing.assert_close(ready(x), model(x))


def test_a_passed_deadline_lets_the_gradient_mode_be_restored(runs):
    x, deadline = torch.ones(2), Deadline()
    deadline.check()
    with torch.enable_grad():
        with pytest.raises(TooSlow), deadline, torch.no_grad():
            runs.append(None)
            x.sum()
        assert torch.is_grad_enabled()


class Halves(nn.Module):
    def forward(self, x):
        return x.reshape(int(x.shape[0] * 2), -1).relu()


def test_slow_eager_checks_of_a_fix_are_given_up_and_not_reported_as_run(runs):
    with nn.modules.module.register_module_forward_hook(lambda *_: runs.append(None)):
        report = changes(prepare(Halves(), (torch.randn(2, 4),)))
    assert report.diff and report.checked == ["eager, on the example"]
    assert "Not checked: other inputs and training" in str(report)


@pytest.mark.parametrize("is_terminal", [True, False])
def test_a_long_call_shows_its_steps_on_a_terminal_and_clears_them(is_terminal, monkeypatch):
    stream = io.StringIO()
    stream.isatty = lambda: is_terminal
    monkeypatch.setattr("sys.stderr", stream)
    monkeypatch.setattr("traceready.runtime.progress.QUIET_SECONDS", 0)
    prepare(Halves(), (torch.randn(2, 4),), targets="fx")
    shown = stream.getvalue()
    assert ("traceready: checking: fx is no worse" in shown) is is_terminal
    assert "\n" not in shown and not shown.rstrip("\r").rpartition("\r")[2].strip()

"""Running out of memory is one line and status 2: neither a traceback nor a verdict."""

import multiprocessing
import os
import signal

import pytest
import torch

from traceready.batch import tasks
from traceready.cli import inspect

PREFIX = "traceready: error: ran out of memory"

forks = pytest.mark.skipif(
    multiprocessing.get_all_start_methods()[0] != "fork", reason="workers must inherit a stand-in"
)


def in_python(*arguments, **options):
    bytearray(2**60)


def on_a_cpu(options):
    torch.empty(2**60, dtype=torch.uint8)


def on_a_gpu(options):
    raise torch.OutOfMemoryError("Tried to allocate 2.00 GiB.\nSee the documentation.")


def in_a_tracer(options):
    try:
        on_a_gpu(options)
    except RuntimeError as error:
        raise ValueError("the export failed") from error


@pytest.mark.parametrize(
    ("run", "ending"),
    [
        (in_python, "memory\n"),
        (on_a_cpu, f"{2**60} bytes"),
        (on_a_gpu, ": Tried to allocate 2.00 GiB.\n"),
        (in_a_tracer, ": Tried to allocate 2.00 GiB.\n"),
    ],
)
def test_in_the_main_process(work, monkeypatch, run, ending):
    monkeypatch.setattr(inspect, "run", run)
    status, out, err = work.run("inspect", "net.py:Net")
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert err.startswith(PREFIX) and ending in err


def test_another_error_keeps_its_traceback(work, monkeypatch):
    monkeypatch.setattr(inspect, "run", lambda options: torch.ones(2) @ torch.ones(3))
    with pytest.raises(RuntimeError):
        work.run("inspect", "net.py:Net")


@pytest.mark.parametrize("jobs", [1, pytest.param(2, marks=forks)])
@pytest.mark.parametrize(("command", "more"), [("check", ""), ("fix", "; no file was changed")])
def test_on_a_file(work, monkeypatch, command, more, jobs):
    work.write("a.py"), work.write("b.py")
    monkeypatch.setattr(tasks, f"{command}_text", in_python)
    assert work.run(command, "--jobs", jobs) == (2, "", f"{PREFIX}{more}\n")
    assert multiprocessing.active_children() == []


@forks
def test_a_killed_worker_of_the_pool(work, monkeypatch):
    work.write("a.py"), work.write("b.py")
    monkeypatch.setattr(tasks, "fix_text", lambda *_, **__: os.kill(os.getpid(), signal.SIGKILL))
    status, _, err = work.run("fix", "--jobs", 2)
    assert (status, err.count("\n")) == (2, 1)
    assert "killed (SIGKILL), perhaps for lack of memory; nothing was written" in err


def test_a_worker_that_is_killed_during_a_check_gives_no_verdict(work):
    source = """
import os, signal, torch

class Net(torch.nn.Module):
    def forward(self, x):
        if isinstance(x, torch.fx.Proxy):
            os.kill(os.getpid(), signal.SIGKILL)
        return x + 1
"""
    work.write("net.py", source)
    status, out, err = work.run("verify", "net.py:Net", "--input", "2x4", "--target", "fx")
    assert (status, out) == (2, "")
    assert err.endswith(
        "error: a worker process was killed (SIGKILL), perhaps for lack of memory\n"
    )

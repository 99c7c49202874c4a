"""What Ctrl-C, SIGTERM and SIGKILL leave behind, and what `fix` then says."""

import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import pytest

from traceready.workflows.drafts import draft_of

INTERRUPTED = "traceready: error: interrupted"

HANG = """
import os, tempfile, threading

def hang(*arguments, **options):
    os.write(2, b"busy\\n")
    threading.Event().wait()
"""
STUCK_POOL = f"""{HANG}
import multiprocessing
from traceready import batch, cli

multiprocessing.set_start_method("fork")
batch.pool.perform = hang
cli.console()
"""
STUCK_MODEL = f"""{HANG}
def Net():
    with tempfile.TemporaryDirectory():
        hang()
"""


def stopped(arguments, send, number):
    """The status and the last words of a command that gets a signal once a worker is busy."""
    Path("temporary").mkdir()
    with subprocess.Popen(
        [sys.executable, "-B", *arguments],
        stderr=subprocess.PIPE,
        bufsize=0,
        env={**os.environ, "TMPDIR": os.path.abspath("temporary")},
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        try:
            assert b"busy\n" in iter(process.stderr.readline, b"")
            send(process.pid, number)
            # Each worker holds the pipe open, so this returns only once all have ended.
            said = process.communicate(timeout=60)[1].decode()
        except BaseException:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            raise
    assert os.listdir("temporary") == []
    return process.returncode, said.replace("busy\n", "")


@pytest.mark.parametrize(
    ("send", "number", "expected"),
    [
        (os.kill, signal.SIGTERM, (2, f"{INTERRUPTED}; no file was changed\n")),
        (os.killpg, signal.SIGTERM, (2, f"{INTERRUPTED}; no file was changed\n")),
        (os.killpg, signal.SIGINT, (2, f"{INTERRUPTED}; no file was changed\n")),
        (os.kill, signal.SIGKILL, (-signal.SIGKILL, "")),
    ],
    ids=["SIGTERM", "SIGTERM to all", "Ctrl-C", "SIGKILL"],
)
def test_the_pool_ends_in_the_middle_of_its_work(work, send, number, expected):
    paths = [work.write(name) for name in ("a.py", "b.py", "c.py")]
    assert stopped(["-c", STUCK_POOL, "fix", "--jobs", "2"], send, number) == expected
    assert {path.read_text() for path in paths} == {work.model}


def test_capture_leaves_neither_its_draft_nor_what_its_worker_made(work):
    work.write("net.py", STUCK_MODEL)
    command = ["-m", "traceready", "capture", "net.py:Net", "--input", "2x4", "-o", "net.pt2"]
    status, said = stopped(command, os.kill, signal.SIGTERM)
    assert (status, said.splitlines()[-1]) == (2, INTERRUPTED)
    assert sorted(os.listdir()) == [".git", "net.py", "temporary"]


def test_verify_leaves_no_copy_of_the_revision(work):
    work.write("net.py", STUCK_MODEL)
    git = ["git", "-c", "user.name=A", "-c", "user.email=a@example.com"]
    for step in ["init"], ["add", "net.py"], ["commit", "-m", "Add a model"]:
        subprocess.run([*git, *step], check=True, capture_output=True)
    command = ["-m", "traceready", "verify", "net.py:Net", "--input", "2x4", "--against", "HEAD"]
    assert stopped(command, os.killpg, signal.SIGINT) == (2, f"{INTERRUPTED}\n")


def test_an_orphaned_worker_removes_its_temporary_files(work):
    work.write("net.py", STUCK_MODEL)
    script = """
import net
from traceready.files.scratch import scratch_folder
from traceready.processes import started_worker

with scratch_folder() as scratch, started_worker("spawn", scratch) as worker:
    worker.send(net.Net)
    worker.receive()
"""
    assert stopped(["-c", script], os.kill, signal.SIGKILL) == (-signal.SIGKILL, "")


@pytest.mark.parametrize("step", ["fsync", "replace"])
@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM"])
def test_fix_names_exactly_the_files_that_it_had_changed(work, name, step):
    paths = [work.write(name) for name in ("a.py", "b.py", "c.py")]
    script = f"""
import os, signal
from traceready import cli

def step(*arguments, real=os.{step}, calls=[]):
    calls.append(real(*arguments))
    if len(calls) == 2:
        signal.raise_signal(signal.{name})

signal.signal(signal.SIGINT, signal.default_int_handler)
os.{step} = step
cli.console()
"""
    run = work.python("-c", script, "fix")
    assert run == (2, "", f"{INTERRUPTED}; 2 files had been changed: a.py, b.py\n")
    assert [path.read_text() for path in paths] == [work.fixed, work.fixed, work.model]
    assert sorted(os.listdir()) == [".git", "a.py", "b.py", "c.py"]


def test_a_second_signal_does_not_cut_the_clean_up_short(work):
    script = """
import signal
from traceready import cli
from traceready.cli import check

def run(options):
    try:
        signal.raise_signal(signal.SIGTERM)
    finally:
        signal.raise_signal(signal.SIGTERM)
        print("cleaned up")

check.run = run
cli.console()
"""
    assert work.python("-c", script, "check") == (2, "cleaned up\n", f"{INTERRUPTED}\n")


@pytest.fixture
def received():
    """The SIGTERMs that a handler of the calling program has had."""
    numbers = []
    before = signal.signal(signal.SIGTERM, lambda number, _: numbers.append(number))
    yield numbers
    signal.signal(signal.SIGTERM, before)


def test_a_graph_and_its_weights_take_their_places_together(tmp_path, monkeypatch, received):
    def replace(source, place, real=os.replace):
        real(source, place)
        signal.raise_signal(signal.SIGTERM)
        assert not received

    monkeypatch.setattr(os, "replace", replace)
    with draft_of(tmp_path / "net.onnx") as draft:
        for name in "net.onnx", "net.onnx.data":
            draft.file.with_name(name).touch()
        draft.keep()
    assert received
    assert sorted(os.listdir(tmp_path)) == ["net.onnx", "net.onnx.data"]


def test_a_handler_of_the_calling_program_stays_in_charge(work, monkeypatch, received):
    path = work.write("net.py")
    monkeypatch.setattr(os, "fsync", lambda descriptor: signal.raise_signal(signal.SIGTERM))
    assert (work.run("fix").status, path.read_text()) == (0, work.fixed)
    assert received == [signal.SIGTERM]


@pytest.mark.parametrize("in_thread", [False, True])
def test_main_leaves_the_handlers_as_they_were(work, in_thread):
    paths = [work.write(name) for name in ("a.py", "b.py")]
    before = [signal.getsignal(number) for number in signal.valid_signals()]
    command = ["fix", "--jobs", "2"]
    with ThreadPoolExecutor(1) as thread:
        run = thread.submit(work.run, *command).result() if in_thread else work.run(*command)
    assert (run.status, {path.read_text() for path in paths}) == (0, {work.fixed})
    assert [signal.getsignal(number) for number in signal.valid_signals()] == before

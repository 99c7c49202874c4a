"""Worker processes that can be ended at any moment, and that never outlive their parent.

Each has a pipe of its own. Those of `concurrent.futures` share one, which hangs the parent if a
worker is killed halfway through an answer.
"""

import logging
import multiprocessing
import os
import shutil
import signal
import tempfile
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any

from traceready.errors import TracereadyError, lack_of_memory
from traceready.interrupts import uninterrupted
from traceready.log import logger, show_log

WATCHER = "traceready: waiting for the parent"
"""The name of a thread in each worker."""

_EXIT_SECONDS = 3.0

Work = Callable[[], Iterable[Any]]
"""A generator function to run in a worker. It and what it yields must be picklable."""


class Lost(Exception):
    """The worker gave no answer."""


class Worker:
    """The parent's side of a process that does each piece of work that it is sent, in turn."""

    def __init__(self, process: BaseProcess, pipe: Connection) -> None:
        self._process, self._pipe, self._answers = process, pipe, True

    def send(self, work: Work | None) -> None:
        """None asks the process to end."""
        with suppress(ConnectionError):  # `receive` says what became of the process.
            self._pipe.send(work)

    def receive(self, timeout: float | None = None) -> Any:
        """The next thing that the work yields.

        Raises `Lost` after a hang or a crash. What is no fault of the work, such as bad input or a
        lack of memory, raises `TracereadyError` or `MemoryError`.
        """
        self._answers = self._pipe.poll(timeout)
        if not self._answers:
            raise Lost(f"timed out after {timeout:g} s")
        try:
            message = self._pipe.recv()
        except (EOFError, OSError):
            raise self._cause_of_death() from None
        if isinstance(message, TracereadyError | MemoryError):
            raise message
        return message

    def finish(self) -> None:
        """Give the process time to end by itself. Killing it would leak its semaphores."""
        if self._answers:
            self.send(None)
            self._process.join(_EXIT_SECONDS)

    def _cause_of_death(self) -> Exception:
        self._process.join()
        code = self._process.exitcode or 0
        how = signal.Signals(-code).name if code < 0 else f"exit status {code}"
        if how in ("SIGKILL", "SIGTERM"):  # No crash raises these: they come from outside.
            return TracereadyError(
                f"a worker process was killed ({how}), perhaps for lack of memory"
            )
        return Lost(f"crashed the process ({how})")


def answering(workers: Iterable[Worker]) -> list[Worker]:
    """Wait until `receive` would not block on some of the workers, and return those."""
    by_pipe: dict[Any, Worker] = {worker._pipe: worker for worker in workers}
    return [by_pipe[pipe] for pipe in wait(by_pipe)]


@contextmanager
def started_worker(method: str | None = None, scratch: Path | None = None) -> Iterator[Worker]:
    """A worker for the length of the block. An exception in the block kills it at once.

    `method` is a start method of `multiprocessing`. The worker keeps its temporary files in
    `scratch`, so that they can be removed however it ends.
    """
    context: Any = multiprocessing.get_context(method)
    ours, theirs = context.Pipe()
    process = context.Process(target=_serve, args=(theirs, scratch, logger.level == logging.DEBUG))
    try:
        with uninterrupted(), theirs:
            process.start()
        worker = Worker(process, ours)
        yield worker
        worker.finish()
    finally:
        with uninterrupted(), ours:
            if process.pid is not None:
                process.kill()
                process.join()


def _serve(pipe: Connection, scratch: Path | None, is_verbose: bool) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent ends this process.
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    watcher = threading.Thread(target=_end_with_parent, args=(scratch,), name=WATCHER, daemon=True)
    watcher.start()
    os.dup2(2, 1)  # Only the report goes to stdout.
    if scratch:
        tempfile.tempdir = os.environ["TMPDIR"] = str(scratch)
    if is_verbose:
        show_log()
    try:
        while work := pipe.recv():
            for message in work():
                pipe.send(message)
    except TracereadyError as error:
        pipe.send(TracereadyError(str(error)))
    except Exception as error:
        if isinstance(error, EOFError | ConnectionError):
            watcher.join(_EXIT_SECONDS)  # If the parent is gone, a traceback has no reader.
        if (lack := lack_of_memory(error)) is None:
            raise
        pipe.send(MemoryError(lack))


def _end_with_parent(scratch: Path | None) -> None:
    """A parent that gets SIGKILL can neither end its workers nor clean up after them."""
    if parent := multiprocessing.parent_process():
        parent.join()
        if scratch:
            shutil.rmtree(scratch, ignore_errors=True)
        os._exit(1)

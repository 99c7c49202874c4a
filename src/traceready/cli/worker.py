"""Run the checks in another process, so that a capture that hangs or crashes ends as a verdict."""

import multiprocessing
import os
import signal
from collections.abc import Callable
from dataclasses import replace
from multiprocessing.connection import Connection
from typing import Any

import torch

from traceready.errors import TracereadyError
from traceready.verification import Report, Result, Verdict, Verifier

# Importing torch, building the model and finding inputs get at least this long.
_LOADING_SECONDS = 300.0


class _Lost(Exception):
    """The worker gave no answer."""


def supervise(
    build: Callable[[], Verifier], timeout: float, progress: Callable[[str, int, int], None]
) -> Report:
    """Run each check of `build()` within `timeout` seconds. `build` must be picklable."""
    results: dict[str, Result] = {}
    report: Report
    while True:
        with _Worker(build, set(results)) as worker:
            try:
                report, checks = worker.receive(max(timeout, _LOADING_SECONDS))
            except _Lost as reason:
                raise TracereadyError(f"loading and running the model {reason}") from None
            for name in (check for check in checks if check not in results):
                progress(name, len(results), len(checks))
                if not _collect(worker, name, timeout, results):
                    break
        if len(results) == len(checks):
            return replace(report, results=tuple(results.values()))


def _collect(worker: "_Worker", name: str, timeout: float, results: dict[str, Result]) -> bool:
    """Store one check's result, and return whether the worker is fit for another."""
    try:
        while isinstance(message := worker.receive(timeout), Result):
            results[name] = message
    except _Lost as reason:
        if known := results.get(name):
            note = f"the search for the cause {reason}"
            results[name] = replace(known, notes=(*known.notes, note))
        else:
            results[name] = Result(name, Verdict.FAILS, f"it {reason}")
        return False
    return bool(message)


class _Worker:
    def __init__(self, build: Callable[[], Verifier], done: set[str]) -> None:
        context = multiprocessing.get_context("spawn")  # CUDA does not survive a fork.
        self._pipe, theirs = context.Pipe(duplex=False)
        self._process = context.Process(target=_work, args=(build, done, theirs))
        self._process.start()
        theirs.close()

    def __enter__(self) -> "_Worker":
        return self

    def __exit__(self, *_: object) -> None:
        self._process.kill()
        self._process.join()
        self._pipe.close()

    def receive(self, timeout: float) -> Any:
        if not self._pipe.poll(timeout):
            raise _Lost(f"timed out after {timeout:g} s")
        try:
            message = self._pipe.recv()
        except EOFError:
            self._process.join()
            code = self._process.exitcode or 0
            how = signal.Signals(-code).name if code < 0 else f"exit status {code}"
            raise _Lost(f"crashed the process ({how})") from None
        if isinstance(message, TracereadyError):
            raise message
        return message


def _work(build: Callable[[], Verifier], done: set[str], pipe: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent ends this process.
    os.dup2(2, 1)  # Only the report goes to stdout.
    try:
        verifier = build()
        pipe.send((verifier.report(), verifier.checks))
        for name in (check for check in verifier.checks if check not in done):
            for result in verifier.check(name):
                pipe.send(result)
            pipe.send(_gpu_is_usable())
    except TracereadyError as error:
        pipe.send(TracereadyError(str(error)))


def _gpu_is_usable() -> bool:
    """After a bad index on CUDA, every later call in the process fails too."""
    try:
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
    except RuntimeError:
        return False
    return True

"""Run the user's code in another process, so that a hang or a crash ends as a verdict."""

import logging
import multiprocessing
import os
import signal
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from multiprocessing.connection import Connection
from typing import Any

import torch

from traceready.errors import TracereadyError
from traceready.log import logger, show_log
from traceready.verification import Report, Result, Verdict, Verifier

# Importing torch, building the model and finding inputs get at least this long.
_LOADING_SECONDS = 300.0
_EXIT_SECONDS = 3.0

Work = Callable[[], Iterator[Any]]
"""A generator function to run in a fresh process. It and what it yields must be picklable."""


class Lost(Exception):
    """The worker gave no answer."""


def run_apart(work: Work, timeout: float, progress: Callable[[str], None]) -> Any:
    """Return the first thing that `work` yields which is not the name of a step. Raises Lost."""
    with _Worker(work) as worker:
        limit = max(timeout, _LOADING_SECONDS)
        while isinstance(message := worker.receive(limit), str):
            progress(message)
            limit = timeout
        return message


def supervise(
    build: Callable[[], Verifier], timeout: float, progress: Callable[[str], None]
) -> Report:
    """Run each check of `build()` within `timeout` seconds. `build` must be picklable."""
    results: dict[str, Result] = {}
    while True:
        with _Worker(partial(_checks, build, set(results))) as worker:
            try:
                blank, checks = worker.receive(max(timeout, _LOADING_SECONDS))
            except Lost as reason:
                raise TracereadyError(f"loading and running the model {reason}") from None
            for name in (check for check in checks if check not in results):
                progress(f"[{len(results) + 1}/{len(checks)}] {name}")
                if not _collect(worker, name, timeout, results):
                    break
        if len(results) == len(checks):
            report: Report = replace(blank, results=tuple(results.values()))
            return report


def _collect(worker: "_Worker", name: str, timeout: float, results: dict[str, Result]) -> bool:
    """Store one check's result, and return whether the worker is fit for another."""
    try:
        while isinstance(message := worker.receive(timeout), Result):
            results[name] = message
    except Lost as reason:
        if known := results.get(name):
            note = f"the search for the cause {reason}"
            results[name] = replace(known, notes=(*known.notes, note))
        else:
            results[name] = Result(name, Verdict.FAILS, f"it {reason}")
        return False
    return bool(message)


class _Worker:
    def __init__(self, work: Work) -> None:
        context = multiprocessing.get_context("spawn")  # CUDA does not survive a fork.
        self._pipe, theirs = context.Pipe(duplex=False)
        self._process = context.Process(
            target=_work, args=(work, theirs, logger.level == logging.DEBUG)
        )
        self._answers = False
        self._process.start()
        theirs.close()

    def __enter__(self) -> "_Worker":
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        if kind is None and self._answers:
            self._process.join(_EXIT_SECONDS)  # Killing it would leak its semaphores.
        self._process.kill()
        self._process.join()
        self._pipe.close()

    def receive(self, timeout: float) -> Any:
        self._answers = self._pipe.poll(timeout)
        if not self._answers:
            raise Lost(f"timed out after {timeout:g} s")
        try:
            message = self._pipe.recv()
        except EOFError:
            self._process.join()
            code = self._process.exitcode or 0
            how = signal.Signals(-code).name if code < 0 else f"exit status {code}"
            raise Lost(f"crashed the process ({how})") from None
        if isinstance(message, TracereadyError):
            raise message
        return message


def _work(work: Work, pipe: Connection, is_verbose: bool) -> None:
    if is_verbose:
        show_log()
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent ends this process.
    os.dup2(2, 1)  # Only the report goes to stdout.
    try:
        for message in work():
            pipe.send(message)
    except TracereadyError as error:
        pipe.send(TracereadyError(str(error)))


def _checks(build: Callable[[], Verifier], done: set[str]) -> Iterator[Any]:
    verifier = build()
    yield verifier.report(), verifier.checks
    for name in (check for check in verifier.checks if check not in done):
        yield from verifier.check(name)
        yield _gpu_is_usable()


def _gpu_is_usable() -> bool:
    """After a bad index on CUDA, every later call in the process fails too."""
    try:
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
    except RuntimeError:
        return False
    return True

"""Run the user's code in another process, so that a hang or a crash ends as a verdict."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import torch

from traceready.errors import TracereadyError
from traceready.files.scratch import scratch_folder
from traceready.processes import Lost, Work, Worker, started_worker
from traceready.verification import Report, Result, Verdict, Verifier

__all__ = ["Lost", "Work", "run_apart", "supervise"]

# Importing torch, building the model and finding inputs get at least this long.
_LOADING_SECONDS = 300.0


def run_apart(work: Work, timeout: float, progress: Callable[[str], None]) -> Any:
    """Return the first thing that `work` yields which is not the name of a step. Raises Lost."""
    with _doing(work) as worker:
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
        with _doing(partial(_checks, build, set(results))) as worker:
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


def _collect(worker: Worker, name: str, timeout: float, results: dict[str, Result]) -> bool:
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


@contextmanager
def _doing(work: Work) -> Iterator[Worker]:
    # The process is spawned, as CUDA does not survive a fork.
    with scratch_folder() as scratch, started_worker("spawn", scratch) as worker:
        worker.send(work)
        yield worker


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

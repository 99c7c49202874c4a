"""Take each model of a suite along each route. Every step runs in a process of its own.

A failed capture leaves torch's global state dirty, and unknown code may hang or crash.
"""

import gc
import logging
import multiprocessing
import os
import pickle
import signal
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Protocol, TypeVar

import torch
from capture_grading import Arguments, Builder, Reference, copied, failure, reseed
from capture_results import EAGER, FAILS, FIX, PREPARE, UNTOUCHED, WRONG, Grade, Row

import traceready

T = TypeVar("T")

_FORK = multiprocessing.get_context("fork")
_LOST = Grade(FAILS, "crashed or timed out")


class Suite(Protocol):
    """Models in groups. `fixed` is a folder with rewritten source, or None for the original."""

    groups: Sequence[str]

    def copy_source(self, folder: Path) -> None: ...

    def is_changed(self, group: str, fixed: Path) -> bool: ...

    def models(self, group: str) -> dict[int, str]:
        """The names of the group's models, by their number in it."""

    def builder(self, group: str, number: int, fixed: Path | None) -> Builder: ...

    def example(self, group: str, number: int) -> Arguments | None:
        """None if the model is to be left out."""


@dataclass(frozen=True)
class Plan:
    suite: Suite
    routes: Sequence[str]
    targets: Sequence[str]
    timeout: int
    baseline: dict[str, Row]


def isolated(work: Callable[[], T], seconds: int) -> T | None:
    """The result of `work` in a child process; None if it raises, crashes or takes too long."""
    receiver, sender = _FORK.Pipe(duplex=False)
    child = _FORK.Process(target=_child, args=(work, seconds, sender))
    child.start()
    sender.close()
    try:
        return pickle.loads(receiver.recv_bytes()) if receiver.poll(seconds) else None
    except (EOFError, OSError):
        return None
    finally:
        child.kill()
        child.join()
        receiver.close()


def _child(work: Callable[[], object], seconds: int, sender: Connection) -> None:
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.alarm(seconds + 1)  # It ends even if its parent was killed first.
    with open(os.devnull, "w") as nowhere:
        os.dup2(nowhere.fileno(), 1)
        os.dup2(nowhere.fileno(), 2)
    sender.send_bytes(pickle.dumps(work()))


def run(plan: Plan, jobs: int) -> Iterator[Row]:
    if not plan.suite.groups:
        raise traceready.TracereadyError("no model matches")
    with tempfile.TemporaryDirectory() as scratch:
        fixed = Path(scratch, "fixed")
        if FIX in plan.routes:
            _fix(plan.suite, fixed)
        _warm_up(plan)
        # Models write files where they run.
        with ProcessPoolExecutor(jobs, _FORK, os.chdir, (scratch,)) as pool:
            measured = pool.map(partial(_measure_group, plan, fixed), plan.suite.groups)
            for done, (group, rows) in enumerate(zip(plan.suite.groups, measured, strict=True), 1):
                print(f"[{done}/{len(plan.suite.groups)}] {group}", file=sys.stderr)
                yield from rows


def _fix(suite: Suite, folder: Path) -> None:
    folder.mkdir()
    suite.copy_source(folder)
    command = [sys.executable, "-m", "traceready", "fix", "--target", "all", "."]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    errors = [line for line in done.stderr.splitlines() if line.startswith("traceready: error")]
    only_bad_files = errors and all(": syntax error: " in e and "crashed" not in e for e in errors)
    if (done.returncode not in (0, 1) and not only_bad_files) or "Traceback" in done.stderr:
        raise traceready.TracereadyError(f"traceready fix failed:\n{done.stderr[-2000:]}")


def _warm_up(plan: Plan) -> None:
    """Import what torch loads on first use once, rather than in each child."""
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    logging.disable(logging.CRITICAL)
    sys.dont_write_bytecode = True
    reference = Reference.of(partial(torch.nn.Linear, 3, 3), (torch.ones(2, 3),))
    assert reference
    for target in plan.targets:
        reference.grade(reference.restored(partial(torch.nn.Linear, 3, 3)), target)
    if PREPARE in plan.routes:
        traceready.rewrite("class A(torch.nn.Module):\n def forward(self, x): assert x.ndim == 2")
        traceready.prepare(torch.nn.Linear(3, 3), reference.inputs[0])
    import_module("traceready.verification")
    gc.freeze()


def _measure_group(plan: Plan, fixed: Path, group: str) -> list[Row]:
    rows = []
    for number, name in (isolated(partial(plan.suite.models, group), plan.timeout) or {}).items():
        if reference := isolated(partial(_reference, plan.suite, group, number), 5 * plan.timeout):
            graded = _along_routes(plan, fixed, group, number, name, reference)
            rows += (Row(name, route, grades) for route, grades in graded.items())
    return rows


def _reference(suite: Suite, group: str, number: int) -> Reference | None:
    build = suite.builder(group, number, None)
    reseed()
    example = suite.example(group, number)
    return Reference.of(build, example) if example else None


def _along_routes(
    plan: Plan, fixed: Path, group: str, number: int, name: str, reference: Reference
) -> dict[str, dict[str, Grade]]:
    def grades(route: str, targets: Sequence[str]) -> dict[str, Grade]:
        try:
            model = reference.restored(
                plan.suite.builder(group, number, fixed if route == FIX else None)
            )
            if route == PREPARE:
                model = traceready.prepare(model, copied(reference.inputs[0]))
                if list(model.state_dict()) != list(reference.weights):
                    raise KeyError("prepare changed the keys of the state_dict")
        except Exception as error:
            return dict.fromkeys(targets, failure(error))
        return {target: _grade(reference, model, target, plan.timeout) for target in targets}

    found: dict[str, dict[str, Grade]] = {}
    known = plan.baseline[name].grades if name in plan.baseline else {}
    for route in plan.routes:
        targets = plan.targets if route == UNTOUCHED else (EAGER, *plan.targets)
        if route == UNTOUCHED and known.keys() >= set(targets):
            found[route] = {target: known[target] for target in targets}
        elif route == FIX and not plan.suite.is_changed(group, fixed):
            found[route] = found[UNTOUCHED]
        else:
            result = isolated(
                partial(grades, route, targets), (2 * len(targets) + 1) * plan.timeout
            )
            found[route] = result or dict.fromkeys(targets, _LOST)
    return found


def _grade(reference: Reference, model: torch.nn.Module, target: str, seconds: int) -> Grade:
    def is_flagged() -> bool:
        return not traceready.verify(
            model, reference.inputs[0], targets=target, placement=False, locate=False
        ).ok

    grade = isolated(partial(reference.grade, model, target), seconds) or _LOST
    if grade.verdict == WRONG and target != EAGER:
        return grade._replace(flagged=bool(isolated(is_flagged, seconds)))
    return grade

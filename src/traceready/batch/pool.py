"""Performs tasks in this process or, where that pays, on all cores."""

import gc
import os
import signal
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from traceready.batch.tasks import DraftProject, Result, Task, perform
from traceready.errors import TracereadyError
from traceready.source import collector_paused

_BYTES_PER_WORKER = 400_000  # With less, a worker spends more on starting than it saves.
_BYTES_PER_CHUNK = 250_000
_OBJECTS_PER_COLLECTION = 300_000  # About 50 MB.

_project = DraftProject({})  # In a worker, what all its tasks share.


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def results(
    tasks: Sequence[Task], drafts: Mapping[Path, bytes], *, fixing: bool, jobs: int | None
) -> Iterator[Result]:
    """The result of each task, in their order."""
    sizes = [_size(task) for task in tasks]
    workers = min(jobs or min(cores(), sum(sizes) // _BYTES_PER_WORKER), len(tasks))
    if workers < 2:
        yield from _each(tasks, DraftProject(drafts), fixing)
        return
    from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor

    chunks = _chunks(tasks, sizes, min(_BYTES_PER_CHUNK, sum(sizes) // (4 * workers)))
    pool = ProcessPoolExecutor(workers, initializer=_start, initargs=(drafts,))
    try:
        for future in [pool.submit(_perform, chunk, fixing) for chunk in chunks]:
            yield from future.result()
    except BrokenProcessPool:
        problem = "a worker process was killed, perhaps for lack of memory; nothing was written"
        raise TracereadyError(f"{problem}. `--jobs 1` uses no workers") from None
    finally:
        pool.shutdown(cancel_futures=True)


def _size(task: Task) -> int:
    try:
        return task.file.path.stat().st_size
    except OSError:
        return 0


def _chunks(tasks: Sequence[Task], sizes: list[int], limit: int) -> list[list[Task]]:
    """Runs of neighbouring files, which share the parses of what they import."""
    chunks: list[list[Task]] = []
    held = limit
    for task, size in zip(tasks, sizes, strict=True):
        if held >= limit:
            chunks.append([])
            held = 0
        chunks[-1].append(task)
        held += size
    return chunks


def _start(drafts: Mapping[Path, bytes]) -> None:
    global _project
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The main process answers an interrupt.
    _project = DraftProject(drafts)


def _perform(chunk: list[Task], fixing: bool) -> list[Result]:
    return list(_each(chunk, _project, fixing))


def _each(tasks: Sequence[Task], project: DraftProject, fixing: bool) -> Iterator[Result]:
    with collector_paused():
        for task in tasks:
            yield perform(task, project, fixing=fixing)
            project.trim()
            if gc.get_count()[0] > _OBJECTS_PER_COLLECTION:
                gc.collect(0)  # What has survived once is a parsed file, which `trim` frees.

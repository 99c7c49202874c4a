"""Performs tasks in this process or, where that pays, on all cores."""

import gc
import os
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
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
) -> Generator[Result, None, None]:
    """The result of each task, in their order. Closing the generator ends its workers."""
    sizes = [_size(task) for task in tasks]
    workers = min(jobs or min(cores(), sum(sizes) // _BYTES_PER_WORKER), len(tasks))
    if workers < 2:
        yield from _each(tasks, DraftProject(drafts), fixing)
        return
    from traceready.processes import Lost  # `multiprocessing` would slow the start of `check`.

    chunks = _chunks(tasks, sizes, min(_BYTES_PER_CHUNK, sum(sizes) // (4 * workers)))
    try:
        yield from _shared_out(chunks, workers, drafts, fixing)
    except (Lost, TracereadyError) as error:
        problem = f"the work on a file {error}" if isinstance(error, Lost) else error
        raise TracereadyError(
            f"{problem}; nothing was written. `--jobs 1` uses no workers"
        ) from None


def _shared_out(
    chunks: list[list[Task]], count: int, drafts: Mapping[Path, bytes], fixing: bool
) -> Iterator[Result]:
    """Give each chunk to the first of `count` workers that is idle."""
    from traceready.processes import Worker, answering, started_worker

    with ExitStack() as stack:
        idle = [stack.enter_context(started_worker()) for _ in range(count)]
        for worker in idle:
            worker.send(partial(_start, drafts))
        waiting = list(enumerate(chunks))
        busy: dict[Worker, int] = {}
        done: dict[int, list[Result]] = {}
        for wanted in range(len(chunks)):
            while wanted not in done:
                while idle and waiting:
                    worker = idle.pop()
                    busy[worker], chunk = waiting.pop(0)
                    worker.send(partial(_perform, chunk, fixing))
                for worker in answering(busy):
                    done[busy.pop(worker)] = worker.receive()
                    idle.append(worker)
            yield from done.pop(wanted)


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


def _start(drafts: Mapping[Path, bytes]) -> tuple[()]:
    global _project
    _project = DraftProject(drafts)
    return ()


def _perform(chunk: list[Task], fixing: bool) -> Iterator[list[Result]]:
    yield list(_each(chunk, _project, fixing))


def _each(tasks: Sequence[Task], project: DraftProject, fixing: bool) -> Iterator[Result]:
    with collector_paused():
        for task in tasks:
            yield perform(task, project, fixing=fixing)
            project.trim()
            if gc.get_count()[0] > _OBJECTS_PER_COLLECTION:
                gc.collect(0)  # What has survived once is a parsed file, which `trim` frees.

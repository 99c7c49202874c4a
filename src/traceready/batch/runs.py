"""Checks or fixes a set of files. Nothing is written until every result is known."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from traceready.batch import pool
from traceready.batch.sharing import modules_needed, with_shared_helpers
from traceready.batch.tasks import DraftProject, Result, Task
from traceready.files import storage
from traceready.interrupts import uninterrupted
from traceready.source import SourceError, collector_paused

Progress = Callable[[Iterable[Result], int], Iterable[Result]]
"""Passes results through, given how many will come."""

_MAX_PASSES = 20


def _quietly(results: Iterable[Result], total: int) -> Iterable[Result]:
    return results


def check_files(
    tasks: Sequence[Task], *, jobs: int | None = None, progress: Progress = _quietly
) -> list[Result]:
    with closing(pool.results(tasks, {}, fixing=False, jobs=jobs)) as results:
        return list(progress(results, len(tasks)))


@collector_paused()
def fix_files(
    tasks: Sequence[Task], *, jobs: int | None = None, progress: Progress = _quietly
) -> list[Result]:
    """The fixed files, in memory.

    A fix in one file, such as an annotation, can prove a fix in another safe. So a file is looked
    at again whenever one that it consulted has changed. Each pass sees only the pass before it,
    which makes the order of the files irrelevant.
    """
    done: dict[Path, Result] = {}
    tasks = [_sharing_helpers(task) if task.data is None else task for task in tasks]
    given = {task.file.path: task.data for task in tasks}
    for _ in range(_MAX_PASSES):
        drafts = {path: one.new for path, one in done.items() if one.new is not None}
        changed = set()
        with closing(pool.results(tasks, drafts, fixing=True, jobs=jobs)) as results:
            for result in progress(results, len(tasks)):
                path = result.file.path
                done[path] = _merged(done.get(path), result)
                if done[path].new != drafts.get(path):
                    changed.add(path)
        project = DraftProject({path: done[path].new or b"" for path in changed})
        tasks = [
            Task(one.file, given[path] if one.new is None else one.new)
            for path, one in done.items()
            if one.is_outdated(changed, project)
        ]
        if not tasks:
            break
    for file, _data in tasks:
        done[file.path] = Result(file, problem=f"{file.label}: its fixes never come to an end")
    return with_shared_helpers(done)


def _sharing_helpers(task: Task) -> Task:
    selection = replace(task.file.selection, shares_helpers=True)
    return Task(task.file._replace(selection=selection))


def _merged(earlier: Result | None, later: Result) -> Result:
    if earlier is None or earlier.new is None or later.problem:
        return later
    return replace(
        later,
        fixed=earlier.fixed + later.fixed,
        old=earlier.old,
        new=earlier.new if later.new is None else later.new,
        found=earlier.found,
    )


def save(
    results: Sequence[Result], written: Callable[[Result], None] = lambda result: None
) -> list[Result]:
    """Write the fixed files. Where that fails, the result tells of the file as it was.

    A module of helpers goes first. If it cannot be written, neither are the files that need it.
    `written` is told of each file that changes, before an interrupt can take effect.
    """
    saved: dict[Path, Result] = {}
    for result in sorted(results, key=lambda one: bool(modules_needed(one))):
        path, needs = result.file.path, [saved.get(one) for one in modules_needed(result)]
        try:
            if failed := [one.file.label for one in needs if one and one.problem]:
                raise SourceError(f"was left as it is: it needs helpers in {failed[0]}")
            if result.new is not None:
                with uninterrupted():
                    storage.write(path, result.new, expected=None if result.is_new else result.old)
                    written(result)
            saved[path] = result
        except SourceError as error:
            saved[path] = Result(result.file, result.found, f"{result.file.label}: {error}")
    return [saved[result.file.path] for result in results]

"""The work on one file. It writes nothing, so it can run in any process and in any order."""

from collections.abc import Callable, Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple, TypeVar

from traceready.analysis.project import Project
from traceready.analysis.scopes import Module
from traceready.baseline import Entry
from traceready.engine import check_text, fix_text
from traceready.files import storage
from traceready.files.discovery import File
from traceready.files.documents import Document, document
from traceready.findings import Finding
from traceready.source import SourceError, decode, normalised

T = TypeVar("T")
Query = tuple[Callable[[str, str], object], Path, str]


class Excerpt(NamedTuple):
    """A finding with the lines of source that it covers."""

    finding: Finding
    lines: list[str]


@dataclass(frozen=True)
class Result:
    file: File
    findings: list[Excerpt] = field(default_factory=list)
    """What is left to report."""
    problem: str | None = None
    """Why the job could not be done."""
    fixed: list[Finding] = field(default_factory=list)
    old: bytes = b""
    new: bytes | None = None
    """The fixed file, if it differs from `old`."""
    found: list[Excerpt] = field(default_factory=list)
    """What `old` has to report."""
    consulted: frozenset[Path] = frozenset()
    """The other files that the fixes and the findings depend on as a whole."""
    answers: Mapping[Query, object] = field(default_factory=dict)
    """The queries about other files that they depend on, each with its answer."""
    accepted: list[Entry] = field(default_factory=list)
    """The findings that the baseline hid."""
    unchecked: list[str] = field(default_factory=list)
    """Why a part of the work was passed over: a notebook's cell, or a rule that failed."""
    is_new: bool = False
    """Whether the file does not exist yet."""

    def is_outdated(self, changed: Set[Path], project: Project) -> bool:
        """Whether this result may differ, now that these files of `project` have changed."""
        return not changed.isdisjoint(self.consulted) or any(
            path in changed and project.ask(query, path, name) != answer
            for (query, path, name), answer in self.answers.items()
        )


class Task(NamedTuple):
    file: File
    data: bytes | None = None
    """What to take for the file's content; None to read it."""


class DraftProject(Project):
    """A project that reads `drafts` in place of the files on disk, and records what is read."""

    def __init__(self, drafts: Mapping[Path, bytes]) -> None:
        super().__init__()
        self._drafts = drafts
        self._decoded: dict[Path, str] = {}
        self.consulted: set[Path] = set()
        self.answers: dict[Query, object] = {}

    def text(self, path: Path) -> str:
        self.consulted.add(path)
        if path not in self._drafts:
            return super().text(path)
        if path not in self._decoded:
            self._decoded[path] = normalised(decode(self._drafts[path])[0])
        return self._decoded[path]

    def ask(self, query: Callable[[str, str], T], path: Path, name: str) -> T:
        """Record the answer, and not the whole file, as what the result depends on."""
        consulted, self.consulted = self.consulted, set()
        answer = self.answers[query, path, name] = super().ask(query, path, name)
        self.consulted = consulted
        return answer

    def module(self, path: Path) -> Module | None:
        self.consulted.add(path)
        return super().module(path)


def perform(task: Task, project: DraftProject, *, fixing: bool) -> Result:
    file, content = task.file, None
    project.consulted, project.answers = set(), {}
    try:
        data = storage.read(file.path) if task.data is None else task.data
        storage.refuse_if_over(len(data), storage.size_limit(file.path.name))
        content = document(data, file.path.name)
        if fixing:
            return _fixed(file, data, content, project)
        problems: list[SourceError] = []
        found = check_text(
            content.text,
            file.selection,
            path=file.path,
            label=file.label,
            project=project,
            problems=problems,
        )
        return _reported(file, found, content, project, problems)
    except SourceError as error:
        return Result(file, problem=_described(error, file, content))
    except RecursionError:
        return Result(file, problem=f"{file.label}: is nested too deeply to analyse")
    except MemoryError:  # No fault of this file.
        raise
    except Exception as error:  # A crash on one file must not stop the others.
        from traceready.log import swallowed  # `logging` would slow the start of `check`.

        swallowed("analysing a file", error)
        return Result(file, problem=f"{file.label}: traceready crashed on it ({_crash(error)})")


def _described(error: SourceError, file: File, content: Document | None) -> str:
    cell, line = content.place(error.line) if content and error.line else (None, error.line)
    return f"{location(file.label, cell, line)}: {error}"


def _crash(error: Exception) -> str:
    from traceback import extract_tb

    frame = extract_tb(error.__traceback__)[-1]
    return f"{type(error).__name__} at {Path(frame.filename).name}:{frame.lineno}: {error}"


def location(label: str, cell: int | None, *numbers: int | None) -> str:
    return ":".join(str(part) for part in (label, cell and f"cell {cell}", *numbers) if part)


def _fixed(file: File, data: bytes, content: Document, project: DraftProject) -> Result:
    outcome = fix_text(
        content.text, file.selection, path=file.path, label=file.label, project=project
    )
    rewrite, problems = outcome.rewrite, outcome.problems
    before, answers = _reported(file, rewrite.findings, content, project, problems), project.answers
    consulted = frozenset(project.consulted - {file.path})  # The last round saw its new text.
    if rewrite.code == content.text:
        return replace(before, consulted=consulted, answers=answers)
    new = content.encode(rewrite.code)
    after = _reported(file, rewrite.remaining, document(new, file.path.name), project, ())
    fixed = [_placed(finding, content) for finding in rewrite.fixed]
    after = replace(after, fixed=fixed, old=data, new=new, found=before.findings)
    return replace(after, unchecked=before.unchecked, consulted=consulted, answers=answers)


def _reported(
    file: File,
    findings: list[Finding],
    content: Document,
    project: Project,
    problems: Sequence[SourceError],
) -> Result:
    """What a file has to report, less what its baseline accepts."""
    accepted: dict[int, Entry] = {}
    if findings and (baseline := file.selection.baseline):
        accepted = baseline.among(findings, project.parsed(normalised(content.text), file.path))
    shown = _excerpts([one for at, one in enumerate(findings) if at not in accepted], content)
    unchecked = [_described(error, file, content) for error in (*content.unread, *problems)]
    return Result(file, shown, accepted=list(accepted.values()), unchecked=unchecked)


def _excerpts(findings: list[Finding], content: Document) -> list[Excerpt]:
    lines = normalised(content.text).split("\n") if findings else []
    lines = [content.margin(number) + line for number, line in enumerate(lines, start=1)]
    return [Excerpt(_placed(one, content), lines[one.line - 1 : one.end_line]) for one in findings]


def _placed(finding: Finding, content: Document) -> Finding:
    cell, line = content.place(finding.line)
    if cell is None:
        return finding
    finding = replace(
        finding,
        column=finding.column + len(content.margin(finding.line)),
        end_column=finding.end_column + len(content.margin(finding.end_line)),
    )
    return replace(finding, cell=cell, line=line, end_line=content.place(finding.end_line)[1])

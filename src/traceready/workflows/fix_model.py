"""`traceready fix --model`: let a run decide the fixes, and write only those that verify."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from traceready.batch import Result, Task, check_files
from traceready.errors import TracereadyError
from traceready.files import storage
from traceready.files.discovery import File
from traceready.files.documents import document
from traceready.source import SourceError
from traceready.targets import parse_targets
from traceready.verification import Report, Verdict
from traceready.verification.report import EAGER
from traceready.workflows.fix_steps import (
    Draft,
    Version,
    draft_versions,
    record_shapes,
    verifier_of,
)
from traceready.workflows.models import ModelSetup, ModelSpec
from traceready.workflows.static_sizes import instrumented, with_static_sizes
from traceready.workflows.worker import Lost, Work, run_apart, supervise


class VerifiedFixes(NamedTuple):
    results: list[Result]
    """One for each file that the model runs. Nothing is written yet."""
    passed: bool
    """Whether all that was asked for has been verified, on every target."""
    report: Report
    remarks: list[str]
    """What the fixes assume, what was verified of them, and which were left out."""


def fix_with_model(
    setup: ModelSetup,
    tasks: Sequence[Task],
    *,
    static: bool,
    timeout: float,
    tell: Callable[[str], None],
) -> VerifiedFixes:
    """Fix the files of `tasks` that the model runs. With `static`, write the sizes seen into them.

    Each step gets `timeout` seconds, and `tell` is called with its name.
    """
    ModelSpec.parse(setup.model)
    files = {task.file.path: task.file for task in tasks}
    targets = parse_targets([t for file in files.values() for t in file.selection.targets] or "all")
    steps = _Steps(setup, files, targets, timeout, tell)
    old, versions = steps.versions({})
    if static:
        versions.insert(0, steps.static(old))
    passing, report = steps.first_that_passes(versions, old)
    results = _results([files[path] for path in old], old, passing.drafts if passing else {})
    return VerifiedFixes(results, passing is versions[0] and report.ok, report, steps.remarks)


@dataclass
class _Steps:
    """Runs each step that imports the user's code in a process of its own."""

    setup: ModelSetup
    files: Mapping[Path, File]
    targets: tuple[str, ...]
    timeout: float
    tell: Callable[[str], None]
    remarks: list[str] = field(default_factory=list)
    _before: dict[tuple[str, bool], Verdict] = field(default_factory=dict)

    def _apart(self, work: Work) -> Any:
        try:
            return run_apart(work, self.timeout, self.tell)
        except Lost as reason:
            raise TracereadyError(f"running the model {reason}; nothing was written") from None

    def versions(self, texts: Mapping[Path, str]) -> tuple[dict[Path, str], list[Version]]:
        old, found = self._apart(
            partial(draft_versions, self.setup, self.files, self.targets, texts)
        )
        return old, found

    def static(self, old: Mapping[Path, str]) -> Version:
        """The version with the sizes seen. They go in first, as they make most fixes needless."""
        probes = {path: instrumented(text, path) for path, text in old.items()}
        shapes = self._apart(partial(record_shapes, self.setup, probes))
        edited = {
            path: with_static_sizes(text, path, shapes.get(str(path), {}))
            for path, text in old.items()
        }
        _, (confirmed, _) = self.versions({path: text for path, (text, _) in edited.items()})
        count = sum(count for _, count in edited.values())
        return Version(f"{count} static values, and {confirmed.name}", confirmed.drafts, True)

    def first_that_passes(
        self, versions: list[Version], old: Mapping[Path, str]
    ) -> tuple[Version | None, Report]:
        tried: dict[tuple[str, ...], Report] = {}
        for version in versions:
            texts = tuple(draft.text for draft in version.drafts.values())
            if texts in tried:
                continue
            changed = {p: d.text for p, d in version.drafts.items() if d.text != old[p]}
            report = tried[texts] = self._verify(changed, self.targets, version.is_static)
            harm = next(self._harms(report, version.is_static), None) if changed else None
            if harm is None:
                self.remarks += self._account(version, report) if changed else ()
                return version, report
            self.remarks.append(f"Left out {version.name}: {harm}")
        return None, next(iter(tried.values()))

    def _account(self, version: Version, report: Report) -> Iterator[str]:
        """What the fixes assume, what was verified of them, and what was not."""
        findings = (finding for draft in version.drafts.values() for finding in draft.fixed)
        assumed = [
            f"  {f.path}:{f.line}: {f.rule}: {f.assumption}" for f in findings if f.assumption
        ]
        yield from ["Assumed:", *dict.fromkeys(assumed)] if assumed else ()
        short = {
            result.name: self._shortfall(result.name, result.verdict, version.is_static)
            for result in report
            if result in report.failures or result.verdict is Verdict.SKIPPED
        }
        passed = ", ".join(result.name for result in report if result.name not in short)
        count = len(report.inputs)
        scope = f"for {passed}{' only' * bool(short)}, on {count} input{'s' * (count != 1)}"
        rest = f" Not verified: {'; '.join(short.values())}." if short else ""
        yield f"Verified in a fresh process: {version.name}, {scope}.{rest}"

    def _shortfall(self, target: str, verdict: Verdict, static: bool) -> str:
        before = self._before.get((target, static))
        if before is None:
            return f"{target} ({verdict})"
        earlier = "as" if before is verdict else f"and {before}"
        return f"{target} ({verdict}, {earlier} without the fixes)"

    def _verify(self, texts: Mapping[Path, str], targets: Sequence[str], static: bool) -> Report:
        build = partial(verifier_of, self.setup, texts, targets, static)
        return supervise(build, self.timeout, self.tell)

    def _harms(self, report: Report, static: bool) -> Iterator[str]:
        """Eager must be equal. A target may still fall short, but not further than it did."""
        if report[EAGER].verdict is not Verdict.OK:
            yield f"eager is {report[EAGER].verdict}: {report[EAGER].detail}"
        short = [r for r in report.failures if r.name != EAGER and r.verdict is not Verdict.SKIPPED]
        if unknown := [r.name for r in short if (r.name, static) not in self._before]:
            self.tell("checking how the original fares")
            verdicts = self._verify({}, unknown, static).verdicts
            self._before |= {(name, static): verdict for name, verdict in verdicts.items()}
        for result in short:
            before = self._before[result.name, static]
            if result.verdict.rank < before.rank:
                yield f"{result.name} went from {before} to {result.verdict}: {result.detail}"


def _results(
    files: list[File], old: Mapping[Path, str], drafts: Mapping[Path, Draft]
) -> list[Result]:
    """What each file is to become, and what it then has left to report."""
    changes = {}
    for file in files:
        try:
            data = storage.read(file.path)
            content = document(data, file.path.name)
            if content.text != old[file.path]:
                raise SourceError("changed while it was being fixed")
            draft = drafts.get(file.path, Draft(content.text, []))
            changes[file.path] = data, content.encode(draft.text), draft.fixed
        except SourceError as error:
            raise TracereadyError(f"{file.label}: {error}; nothing was written") from None
    checked = check_files([Task(file, changes[file.path][1]) for file in files])
    return [
        replace(result, old=data, new=None if new == data else new, fixed=fixed)
        for result, (data, new, fixed) in zip(checked, changes.values(), strict=True)
    ]

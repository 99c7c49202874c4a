"""Run the engine over the files of a run, and build a candidate model from what it wrote."""

import os
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import NamedTuple

from torch import nn

from traceready.analysis.evidence import Evidence
from traceready.analysis.project import Project
from traceready.engine import Applied, Outcome, Selection, fix_text
from traceready.preparation.assumptions import with_assumptions
from traceready.preparation.files import SourceFile, loaded_modules
from traceready.preparation.observing import Run
from traceready.preparation.patches import Patches, Replacements
from traceready.preparation.prepared import Preparation
from traceready.preparation.references import roots
from traceready.preparation.relevance import relevant
from traceready.preparation.report import Changes, FileChange, Note
from traceready.preparation.revision import Revision
from traceready.preparation.shadows import Shadows
from traceready.runtime import copy_model
from traceready.runtime.locations import unwrapped
from traceready.runtime.ownership import Ownership
from traceready.runtime.progress import announce
from traceready.runtime.reachable import held_by
from traceready.source import SourceError, collector_paused


class Group(NamedTuple):
    """The fixes of one rule in one function, which are kept or dropped together."""

    path: str
    rule: str
    function: str


@dataclass(frozen=True)
class Approval:
    """Which fixes may be applied to one file."""

    unreached: frozenset[str]
    """The keys of the functions that the model does not use, or that cannot be exchanged."""
    confirmable: frozenset[int]
    """The lines on which a run can confirm an unsafe fix."""
    dropped: frozenset[tuple[str, str]] = frozenset()
    """Rules, each with the key of a function."""

    def __call__(self, fix: Applied) -> bool:
        finding = fix.finding
        if fix.function in self.unreached or (finding.rule, fix.function) in self.dropped:
            return False
        lines = range(finding.line, finding.end_line + 1)
        return finding.fix == "safe" or not self.confirmable.isdisjoint(lines)


class Candidate(NamedTuple):
    """The model with one set of fixes."""

    model: nn.Module
    changes: Changes
    approvals: dict[SourceFile, Approval]
    """Given to `fix_text` with its file's evidence, each yields the same fixes again."""


class _LoadedFiles(Project):
    """Only a file that this process has imported can call the model's code, or inherit from it."""

    @cached_property
    def _loaded(self) -> set[str]:
        return set(map(os.path.realpath, loaded_modules()))

    def may_have_run(self, path: Path) -> bool:
        return str(path) in self._loaded

    def files(self, root: Path, deep: bool, suffixes: tuple[str, ...] = ()) -> Iterator[Path]:
        near = (home for home in loaded_modules() if root.name in home)
        for path in sorted(Path(home).resolve() for home in near):
            if path.suffix == ".py" and (
                path.is_relative_to(root) if deep else path.parent == root
            ):
                yield path


class Builder:
    """Builds the candidate for any choice of fixes. It runs the engine once for each new choice."""

    def __init__(
        self, model: nn.Module, run: Run, selection: Selection, replacements: Replacements
    ) -> None:
        self.model, self.run, self.selection = model, run, selection
        self.replacements = replacements
        self.confirms = True
        """Whether the run can confirm unsafe fixes."""
        self._project = _LoadedFiles()
        self._outcomes: dict[tuple[str, Approval], Outcome | SourceError] = {}
        shared = Ownership(model, share_globals=True).shared
        as_they_are = Patches(map(Revision.unchanged, run.files.values()))
        places = filter(None, map(as_they_are.locate, as_they_are.reached(roots(model, shared))))
        self._reached = {(revision.file.path, function.key) for revision, function in places}
        replaced = filter(None, map(as_they_are.locate, map(unwrapped, replacements)))
        gone = [(revision.file.path, f"{function.key}.") for revision, function in replaced]
        self._relevant = {
            (path, key)
            for path, key in relevant(model, run.files)
            if not any(path == home and f"{key}.".startswith(start) for home, start in gone)
        }

    @staticmethod
    def _outside(file: SourceFile, places: set[tuple[str, str]]) -> frozenset[str]:
        """The keys of the functions that are neither among these nor inside one of them."""

        def is_inside(key: str) -> bool:
            return bool(key) and ((file.path, key) in places or is_inside(key.rpartition(".")[0]))

        return frozenset(f.key for f in file.module.functions if not is_inside(f.key))

    def _approval(self, file: SourceFile, dropped: Collection[Group]) -> Approval:
        return Approval(
            self._outside(file, self._reached) | self._outside(file, self._relevant),
            _confirmable(file) if self.confirms else frozenset(),
            frozenset(group[1:] for group in dropped if group.path == file.path),
        )

    def _outcome(self, file: SourceFile, approval: Approval) -> Outcome | SourceError:
        if (file.path, approval) not in self._outcomes:
            outcome: Outcome | SourceError
            try:
                outcome = self._fixed(file, approval, file.evidence)
            except SourceError as error:
                outcome = error
            self._outcomes[file.path, approval] = outcome
        return self._outcomes[file.path, approval]

    def _fixed(self, file: SourceFile, approval: Approval, evidence: Evidence) -> Outcome:
        announce(f"reading {Path(file.path).name}")
        return fix_text(
            file.text,
            self.selection,
            path=file.home,
            label=file.path,
            project=self._project,
            evidence=evidence,
            approve=approval,
            skip=(approval.unreached - file.evidence.arguments.keys())
            | self._outside(file, self._relevant),
        )

    def add_assumptions(self, candidate: Candidate) -> None:
        """Complete the report on the chosen candidate with what its fixes take from the run."""
        files = candidate.changes.files
        for index, (file, approval) in enumerate(candidate.approvals.items()):
            if isinstance(outcome := self._outcome(file, approval), Outcome):
                applied = with_assumptions(outcome, file, partial(self._fixed, file, approval))
                files[index] = replace(files[index], applied=applied)

    def fixes(self, dropped: Collection[Group]) -> dict[Group, list[Applied]]:
        """The fixes that are applied when these are left out."""
        found: dict[Group, list[Applied]] = {}
        for file in self.run.files.values():
            outcome = self._outcome(file, self._approval(file, dropped))
            for fix in outcome.applied if isinstance(outcome, Outcome) else ():
                found.setdefault(Group(file.path, fix.finding.rule, fix.function), []).append(fix)
        return found

    @collector_paused()
    def candidate(self, dropped: Collection[Group]) -> Candidate:
        """The model with every approved fix but these. Raises if one cannot be carried out."""
        changes, revisions = Changes(left=list(self.run.unreadable)), []
        approvals = {file: self._approval(file, dropped) for file in self.run.files.values()}
        for file, approval in approvals.items():
            outcome = self._outcome(file, approval)
            revision, applied = Revision.unchanged(file), []
            if isinstance(outcome, SourceError):
                changes.left.append(Note(file.path, outcome.line or 1, "", f"the file: {outcome}"))
            else:
                revision = Revision(file, outcome.rewrite.code, outcome.origins)
                applied = outcome.applied
                changes.left += (
                    Note(file.path, error.line or 1, "", str(error)) for error in outcome.problems
                )
                changes.left += self._left(file, outcome, approval)
            revisions.append(revision)
            changes.files.append(FileChange(file.path, file.text, revision.code, applied))
        model = copy_model(self.model, share_weights=True, share_globals=True, borrows=False)
        shadows = Shadows(Patches(revisions, self.replacements))
        preparation = Preparation(type(model), shadows, self.run.example, changes)
        preparation.adapt_to(self.selection.targets, self.selection.ignore)
        shadows.install(model, preparation.model_class, held_by(self.model).found)
        return Candidate(model, changes, approvals)

    def _left(self, file: SourceFile, outcome: Outcome, approval: Approval) -> list[Note]:
        """The findings that remain in code which this model uses."""
        notes = []
        for finding in outcome.rewrite.remaining:
            line = outcome.origins[finding.line - 1]
            function = file.enclosing(line)
            key = function.key if function else ""
            if (finding.rule, key) in approval.dropped:
                continue
            if finding.fix is None:
                why = finding.remedy
            elif key in approval.unreached:
                why = "the model reaches this function in a way that cannot be redirected"
            else:
                why = f"no run confirmed its fix, which assumes that {finding.assumption}"
            notes.append(Note(file.path, line, finding.rule, f"{finding.message}; {why}"))
        return notes


def _confirmable(file: SourceFile) -> frozenset[int]:
    """The lines that ran, the headers of their functions, and the constructors of the model."""
    evidence, lines = file.evidence, set(file.evidence.lines)
    for function in file.module.functions:
        node, cls = function.node, function.cls
        if function.name == "__init__" and cls and cls.key in evidence.attributes:
            lines.update(range(node.lineno, (node.end_lineno or 0) + 1))
        elif function.key in evidence.arguments:
            lines.update(range(node.lineno, node.body[0].lineno))
    return frozenset(lines)

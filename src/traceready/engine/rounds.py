"""Checks a text, or fixes it in rounds until no fix is left."""

from collections.abc import Callable, Container
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from traceready.analysis.evidence import Evidence
from traceready.analysis.facts import Analysis
from traceready.analysis.project import Project
from traceready.analysis.scopes import Module
from traceready.engine.checker import Checker, Proposal, blaming
from traceready.engine.selection import Selection
from traceready.findings import Finding, Rewrite
from traceready.source import SourceError, normalised, with_line_ends

_MAX_ROUNDS = 50
_BOM = "\ufeff"


class Applied(NamedTuple):
    """A fix that was applied. Its rule and its function identify it across other edits."""

    finding: Finding
    """At its line in the original."""
    function: str
    """The `key` of the function that it was found in."""


@dataclass(frozen=True)
class Outcome:
    rewrite: Rewrite
    applied: list[Applied]
    origins: list[int]
    """For each line of the new code, the number of the original line that it came from."""


def check_text(
    text: str,
    selection: Selection,
    *,
    path: Path | None = None,
    label: str = "<source>",
    project: Project | None = None,
    evidence: Evidence | None = None,
) -> list[Finding]:
    """The findings of a text. The files around the absolute `path` are read as needed.

    `label` is the path that findings show. Raises `SourceError`.
    """
    project = project or Project()
    module = project.parsed(normalised(text.removeprefix(_BOM)), path)
    analysis = Analysis(module, project, evidence)
    findings = [proposal.finding for proposal in Checker(selection, label).run(analysis)]
    analysis.release()
    return findings


def fix_text(
    text: str,
    selection: Selection,
    *,
    path: Path | None = None,
    label: str = "<source>",
    project: Project | None = None,
    evidence: Evidence | None = None,
    approve: Callable[[Applied], bool] | None = None,
    skip: Container[str] = (),
    tidy_imports: bool = True,
) -> Outcome:
    """Apply the selected fixes that `approve` lets through.

    `skip` has the keys of functions not to look into. The rest is as for `check_text`.
    """
    bare, project = text.removeprefix(_BOM), project or Project()
    checker = Checker(selection, label, skip)
    original = project.parsed(normalised(bare), path)
    analysis = Analysis(original, project, evidence)
    first = proposals = checker.run(analysis)
    origins = list(range(1, len(original.source.lines) + 1))
    applied: list[Applied] = []
    for _ in range(_MAX_ROUNDS):
        wanted = [
            (proposal, record)
            for proposal in proposals
            if proposal.fix and (selection.unsafe_fixes or not proposal.fix.assumption)
            for record in [_in_original(proposal, origins)]
            if not approve or approve(record)
        ]
        if not wanted:
            break
        module, lines, taken = _apply(wanted, analysis, selection, tidy_imports)
        applied += taken
        origins = [origins[line - 1] for line in lines]
        analysis.release()
        analysis = Analysis(module, project, evidence)
        proposals = checker.run(analysis)
    else:
        last = applied[-1].finding
        raise SourceError(f"the rule {last.rule} never finishes fixing this line", last.line)
    analysis.release()
    new = analysis.module.source.text
    code = text[: len(text) - len(bare)] + with_line_ends(new, bare, origins) if applied else text
    applied.sort(key=lambda record: (record.finding.line, record.finding.column))
    found, fixed, left = ([one.finding for one in part] for part in (first, applied, proposals))
    return Outcome(Rewrite(code, found, fixed, left), applied, origins)


def _in_original(proposal: Proposal, origins: list[int]) -> Applied:
    finding = proposal.finding
    line, end_line = origins[finding.line - 1], origins[finding.end_line - 1]
    return Applied(replace(finding, line=line, end_line=end_line), proposal.function.key)


def _apply(
    wanted: list[tuple[Proposal, Applied]], analysis: Analysis, selection: Selection, tidy: bool
) -> tuple[Module, list[int], list[Applied]]:
    """One round: the new file, the old line of each of its lines, and the fixes that it took."""
    from traceready.editing.splicing import Editor  # libcst takes 0.3 s to import.

    editor, taken = Editor(analysis, selection.python), []
    for proposal, record in sorted(wanted, key=lambda pair: pair[0].finding.fix != "safe"):
        with blaming(record.finding.rule, record.finding.line):
            if proposal.fix and editor.add(proposal.fix, proposal.function):
                taken.append(record)
    try:
        with blaming(taken[0].finding.rule, taken[0].finding.line):
            return *editor.result(tidy_imports=tidy), taken
    except SourceError:
        for pair in wanted if len(wanted) > 1 else ():  # The one that fails alone is to blame.
            _apply([pair], analysis, selection, tidy)
        raise

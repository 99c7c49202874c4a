"""Checks a text, or fixes it in rounds until no fix is left."""

from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from traceready.analysis.evidence import Evidence
from traceready.analysis.facts import Analysis
from traceready.analysis.project import Project
from traceready.analysis.scopes import Module
from traceready.engine.checker import Checker, RuleFailure, blaming
from traceready.engine.proposals import Proposal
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
    problems: Sequence[SourceError] = ()
    """The rules that failed, and were left out."""


def check_text(
    text: str,
    selection: Selection,
    *,
    path: Path | None = None,
    label: str = "<source>",
    project: Project | None = None,
    evidence: Evidence | None = None,
    problems: list[SourceError] | None = None,
) -> list[Finding]:
    """The findings of a text. The files around the absolute `path` are read as needed.

    `label` is the path that findings show. Raises `SourceError`, except that a rule which crashes
    is left out and added to `problems`, if that is given.
    """
    project = project or Project()
    module = project.parsed(normalised(text.removeprefix(_BOM)), path)
    checker = Checker(selection, label)
    while True:
        analysis = Analysis(module, project, evidence)
        try:
            return [proposal.finding for proposal in checker.run(analysis)]
        except RuleFailure as failure:
            if problems is None:
                raise
            problems.append(failure)
            checker.leave_out(failure)
        finally:
            analysis.release()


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
) -> Outcome:
    """Apply the selected fixes that `approve` lets through.

    `skip` has the keys of functions not to look into. The rest is as for `check_text`. Where a rule
    fails, the work starts again without it, so that the file gets its other fixes.
    """
    bare, project = text.removeprefix(_BOM), project or Project()
    checker, problems = Checker(selection, label, skip), list[SourceError]()
    original = project.parsed(normalised(bare), path)
    while True:
        try:
            analysis = Analysis(original, project, evidence, selection.in_memory)
            outcome = _rounds(analysis, checker, approve)
            break
        except RuleFailure as failure:
            problems.append(failure)
            checker.leave_out(failure)
    if outcome.applied:
        text = text[: len(text) - len(bare)] + with_line_ends(
            outcome.rewrite.code, bare, outcome.origins
        )
    return replace(outcome, rewrite=replace(outcome.rewrite, code=text), problems=problems)


def _rounds(
    analysis: Analysis, checker: Checker, approve: Callable[[Applied], bool] | None
) -> Outcome:
    original, selection = analysis.module, checker.selection
    project, evidence = analysis.names.project, analysis.evidence
    first = proposals = checker.run(analysis)
    origins = list(range(1, len(original.source.lines) + 1))
    applied: list[Applied] = []
    try:
        for _ in range(_MAX_ROUNDS):
            wanted = [
                (proposal, record)
                for proposal in proposals
                if proposal.fix and (selection.unsafe_fixes or not proposal.fix.assumption)
                for record in [_in_original(proposal, origins)]
                if not approve or approve(record)
            ]
            if wanted:
                module, lines, taken = _apply(wanted, analysis, selection)
                applied += taken
                origins = [origins[line - 1] for line in lines]
            elif applied and not selection.in_memory:
                module, origins = wrap_new_lines(original, analysis.module, origins, selection)
            else:
                break
            if module is not analysis.module:
                analysis.release()
                analysis = Analysis(module, project, evidence, selection.in_memory)
                proposals = checker.run(analysis)
            if not wanted:
                break
        else:
            last = applied[-1].finding
            raise RuleFailure(last.rule, "never finishes fixing this line", last.line, True)
    except RuleFailure as failure:
        if failure.line and failure.line <= len(origins) and not failure.is_in_fix:
            failure.line = origins[failure.line - 1]
        raise
    finally:
        analysis.release()
    applied.sort(key=lambda record: (record.finding.line, record.finding.column))
    found, fixed, left = ([one.finding for one in part] for part in (first, applied, proposals))
    return Outcome(Rewrite(analysis.module.source.text, found, fixed, left), applied, origins)


def wrap_new_lines(
    original: Module, fixed: Module, origins: list[int], selection: Selection
) -> tuple[Module, list[int]]:
    """Break the lines that fixes have made too long. One that was too long before stays whole."""
    from traceready.editing.namespace import indent_unit
    from traceready.editing.wrapping import own_line_length, wrapped

    old, source = original.source.lines, fixed.source
    limit, known = selection.line_length or own_line_length(original.source), set(old)
    lines = [
        number
        for number, (line, origin) in enumerate(zip(source.lines, origins, strict=False), start=1)
        if line not in known and len(old[origin - 1]) <= limit
    ]
    if not (splices := wrapped(source, lines, limit, indent_unit(fixed))):
        return fixed, origins
    text, kept = source.spliced(splices)
    return Module(text, fixed.path), [origins[line - 1] for line in kept]


def _in_original(proposal: Proposal, origins: list[int]) -> Applied:
    finding = proposal.finding
    line, end_line = origins[finding.line - 1], origins[finding.end_line - 1]
    return Applied(replace(finding, line=line, end_line=end_line), proposal.function.key)


def _apply(
    wanted: list[tuple[Proposal, Applied]], analysis: Analysis, selection: Selection
) -> tuple[Module, list[int], list[Applied]]:
    """One round: the new file, the old line of each of its lines, and the fixes that it took."""
    from traceready.editing.splicing import Editor  # libcst takes 0.3 s to import.

    editor, taken = Editor(analysis, selection.style), []
    busy = {proposal.function for proposal, _ in wanted if proposal.fix and not proposal.fix.copies}
    for proposal, record in sorted(wanted, key=lambda pair: pair[0].finding.fix != "safe"):
        if proposal.fix and proposal.fix.copies and proposal.function in busy:
            continue
        with blaming(record.finding.rule, record.finding.line, is_in_fix=True):
            if proposal.fix and editor.add(proposal.fix, proposal.function):
                taken.append(record)
    try:
        with blaming(taken[0].finding.rule, taken[0].finding.line, is_in_fix=True):
            return *editor.result(tidy_imports=not selection.in_memory), taken
    except SourceError:
        for pair in wanted if len(wanted) > 1 else ():  # The one that fails alone is to blame.
            _apply([pair], analysis, selection)
        raise

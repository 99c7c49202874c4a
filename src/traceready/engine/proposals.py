"""A fix that is right by itself may still be unwise, given the other findings of its file."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from traceready.analysis.scopes import Function
from traceready.causes import AFTER_A_MOVE, MASKED, Cause
from traceready.editing.edits import Fix
from traceready.engine.selection import Selection
from traceready.findings import Finding
from traceready.rules import all_rules
from traceready.targets import TARGETS


class Proposal(NamedTuple):
    """A finding, with the edits that would fix it."""

    finding: Finding
    function: Function
    fix: Fix | None
    causes: Cause
    helped: tuple[str, ...]
    """The chosen targets that the fix helps."""
    block: range
    """The lines of the block that holds the finding."""

    @property
    def is_safe(self) -> bool:
        return self.finding.fix == "safe"

    @property
    def blocked(self) -> set[str]:
        """The targets whose capture raises here."""
        causes = self.causes & ~AFTER_A_MOVE
        loud = {name for name in self.finding.targets if causes & TARGETS[name].loud}
        return loud.difference(self.finding.silent)


def weighed(proposals: list[Proposal], selection: Selection) -> list[Proposal]:
    """The proposals, without the fixes that were not asked for and with those made unsafe."""
    masked = [one for one in proposals if one.causes & MASKED and not one.is_safe]
    if not selection.are_targets_named and not selection.unsafe_fixes:
        proposals = [_on_request(one) if _is_bulky(one) else one for one in proposals]
        blockers = [one for one in proposals if not one.is_safe and one.blocked]
        proposals = [_on_request(one) if _is_futile(one, blockers) else one for one in proposals]
    for hidden in masked:
        proposals = list(_without_unmasking(proposals, hidden))
    return proposals


def _is_bulky(proposal: Proposal) -> bool:
    """A helper is worth its lines where a result is silently wrong."""
    is_loud = set(proposal.helped).isdisjoint(proposal.finding.silent)
    return proposal.is_safe and is_loud and bool(proposal.fix and proposal.fix.calls_a_helper)


def _is_futile(proposal: Proposal, blockers: list[Proposal]) -> bool:
    """Whether each target that the fix helps would still raise in the same block of code."""
    around = (one.blocked for one in blockers if proposal.finding.line in one.block)
    return proposal.is_safe and bool(proposal.helped) and set().union(*around) >= {*proposal.helped}


def _on_request(proposal: Proposal) -> Proposal:
    finding = proposal.finding
    remedy = f"{all_rules()[finding.rule].remedy}; or run `fix --target {proposal.helped[0]}`"
    return proposal._replace(finding=replace(finding, fix=None, remedy=remedy), fix=None)


def _without_unmasking(proposals: list[Proposal], hidden: Proposal) -> Iterator[Proposal]:
    """Make a fix unsafe if it lets a capture succeed that `hidden` makes silently wrong."""
    model = _same_model(hidden.function)
    silent = [t for t in hidden.finding.silent if hidden.causes & MASKED & TARGETS[t].silent]
    doubt = (
        f"the graph may have the fault that {hidden.finding.rule} finds in `{hidden.function.key}`"
    )
    for one in proposals:
        unmasks = not one.blocked.isdisjoint(set(one.helped).intersection(silent))
        if one.fix and one.is_safe and unmasks and _top_name(one.function) in model:
            finding = replace(one.finding, fix="unsafe", assumption=doubt)
            one = one._replace(finding=finding, fix=replace(one.fix, assumption=doubt))
        yield one


def _top_name(function: Function) -> str:
    return function.key.partition(".")[0].partition("#")[0]


def _same_model(function: Function) -> set[str]:
    """The file's classes and functions that lead to this one, and all that those lead to."""
    uses, found = function.module.mentioned_definitions, {_top_name(function)}
    while new := {name for name, used in uses.items() if used & found} - found:
        found |= new
    while new := set().union(*(uses[name] for name in found)) - found:
        found |= new
    return found

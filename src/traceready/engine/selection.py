"""Which rules run, and which of their fixes are applied."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import reduce
from operator import or_

from traceready.baseline import Accepted
from traceready.causes import Cause
from traceready.editing.style import Style
from traceready.errors import TracereadyError
from traceready.rules import Rule, all_rules
from traceready.targets import DEFAULT_TARGETS, TARGETS, minding


@dataclass(frozen=True)
class Selection:
    targets: tuple[str, ...] = DEFAULT_TARGETS
    select: frozenset[str] | None = None
    """The names of the rules that may run; None for all."""
    ignore: frozenset[str] = frozenset()
    unsafe_fixes: bool = False
    python: tuple[int, int] | None = None
    """The oldest Python that the code has to run on; None if that is not known."""
    line_length: int | None = None
    """The project's limit for new code; None to go by the file's own lines."""
    are_targets_named: bool = True
    """False if the user has left the targets to the default."""
    baseline: Accepted | None = None
    """The findings of this file that are not to be fixed, and that `batch` does not report."""
    in_memory: bool = False
    """Whether the fixed code is only run, so that its looks do not matter."""
    shares_helpers: bool = False
    """Whether a package's helpers may go into a module of their own, which the caller writes."""

    @property
    def style(self) -> Style:
        causes = (TARGETS[name].loud | TARGETS[name].silent for name in self.targets)
        return Style(self.python, reduce(or_, causes), self.shares_helpers)

    def rules(self) -> list[Rule]:
        return [
            rule
            for name, rule in all_rules().items()
            if name not in self.ignore and (self.select is None or name in self.select)
            if self.wants(rule, rule.causes)
        ]

    def wants(self, rule: Rule, causes: Cause) -> bool:
        """Whether this rule's findings with these causes are reported."""
        is_on = rule.always or (rule.by_default and not self.are_targets_named)
        return is_on or bool(minding(causes, self.targets))


def rules_named(names: str | Iterable[str]) -> frozenset[str]:
    """Read rule names and topics, given as a collection or with commas between them."""
    rules, found = all_rules(), set[str]()
    parts = [names] if isinstance(names, str) else names
    for name in filter(None, (word.strip() for part in parts for word in str(part).split(","))):
        meant = {key for key, rule in rules.items() if name in (key, rule.topic, "all")}
        if not meant:
            from difflib import get_close_matches

            close = get_close_matches(name, rules, n=1)
            hint = f"did you mean {close[0]!r}?" if close else "`traceready rule` lists them"
            raise TracereadyError(f"unknown rule {name!r}: {hint}")
        found |= meant
    return frozenset(found)

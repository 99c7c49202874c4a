"""Runs the rules over one text: selection, suppression, and rounds of fixes to a fixed point."""

from traceready.engine.entry import findings_at, findings_in, rewrite
from traceready.engine.rounds import Applied, Outcome, check_text, fix_text
from traceready.engine.selection import Selection, rules_named

__all__ = [
    "Applied",
    "Outcome",
    "Selection",
    "check_text",
    "findings_at",
    "findings_in",
    "fix_text",
    "rewrite",
    "rules_named",
]

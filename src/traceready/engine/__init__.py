"""Runs the rules over one text: selection, suppression, and rounds of fixes to a fixed point."""

from traceready.engine.rounds import Applied, Outcome, check_text, fix_text
from traceready.engine.selection import Selection, rules_named
from traceready.engine.standalone import findings_at, findings_in, rewrite

__all__ = ["Applied", "Outcome", "Selection", "check_text", "fix_text", "rules_named"]
__all__ += ["findings_at", "findings_in", "rewrite"]

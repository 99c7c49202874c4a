"""The rules: a folder for each topic, a file for each rule, and its page in `rewrites/`.

This module gathers what nearly every rule is written with.
"""

from traceready.analysis import syntax
from traceready.analysis.facts import Facts
from traceready.analysis.values import NUMBERS, SEQUENCES, Kind, Traced, Value
from traceready.causes import Cause
from traceready.rules.registry import Hit, Rule, Where, all_rules, rule

__all__ = ["Cause", "Hit", "Rule", "Where", "all_rules", "rule"]
__all__ += ["NUMBERS", "SEQUENCES", "Facts", "Kind", "Traced", "Value", "syntax"]

"""The rules: a folder for each topic, a file for each rule, and its page in `rewrites/`."""

from traceready.rules.registry import Hit, Rule, Where, all_rules, rule

__all__ = ["Hit", "Rule", "Where", "all_rules", "rule"]

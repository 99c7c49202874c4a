"""Rules name causes, and the table of targets decides who suffers and whom a fix helps."""

import ast
import re
from pathlib import Path

import pytest

import traceready
from traceready import rewrite
from traceready.causes import Cause
from traceready.editing.edits import Code, Replace, fix
from traceready.rules import Hit, Rule, all_rules
from traceready.targets import TARGETS, Target, minding

SOURCE = """\
from torch import nn


class Model(nn.Module):
    def forward(self, x):
        if not is_lowering():
            x = x * int(x.shape[1] / 2)
        return x.tanh() * int(x.shape[0] / 2)
"""


def test_a_new_target_is_one_record(monkeypatch):
    record = Target("lite", "", False, False, silent=Cause.SIZE_CAST, true_tests=("is_lowering",))
    monkeypatch.setitem(TARGETS, "lite", record)
    hidden, seen = rewrite(SOURCE, targets="lite").findings
    assert "lite" not in hidden.targets and "lite" in seen.silent
    assert not any("lite" in found.targets for found in rewrite(SOURCE, targets="all").findings)


@pytest.mark.parametrize(("targets", "level"), [("fx", "safe"), ("script", None), ("all", "safe")])
def test_a_fix_is_offered_only_where_it_helps_a_chosen_target(monkeypatch, targets, level):
    def check(call, facts):
        return Hit(call, "found", fix(Replace(call, Code("+x")), cures=Cause.PROXY))

    check.__module__ = "topic.half"
    rule = Rule("half", check, (ast.Call,), Cause.PROXY | Cause.UNSCRIPTABLE, "by hand", {"tanh"})
    monkeypatch.setitem(all_rules(), "half", rule)
    result = rewrite(SOURCE, targets=targets)
    (found,) = (finding for finding in result.findings if finding.rule == "half")
    assert (found.fix, found.remedy) == (level, None if level else "by hand")
    assert ("tanh" not in result.code) == bool(level)


@pytest.mark.parametrize("cause", Cause, ids=lambda cause: cause.name)
def test_each_cause_has_a_rule_and_a_target(cause):
    assert minding(cause, TARGETS) and any(cause in rule.causes for rule in all_rules().values())


def test_no_rule_imports_the_targets():
    paths = (Path(traceready.__file__).parent / "rules").rglob("*.py")
    assert [path.name for path in paths if re.search(r"\btargets import", path.read_text())] == []

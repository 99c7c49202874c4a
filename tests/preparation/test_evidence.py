"""A run settles unsafe fixes, and a fix that does harm is dropped."""

import ast

import pytest
import torch
from catalogue import pages
from grading import (
    MISSING,
    QUICK_TARGETS,
    RANK,
    TARGETS,
    load,
    nine_sizes,
    present,
    reference,
    verdict,
)
from stock import stock_graph

import traceready
from traceready import changes, prepare
from traceready.causes import Cause
from traceready.editing.edits import Code, Replace, fix
from traceready.rules import Hit, Rule, all_rules

pytestmark = pytest.mark.sampled

SOURCE = """
import torch
from torch import nn


class Model(nn.Module):
    def __init__(self, keep=3):
        super().__init__()
        self.keep = keep

    def forward(self, x):
        rows = x.reshape(len(x.relu()), -1).sigmoid()
        return rows / min(self.keep, x.shape[1])
"""
X = torch.randn(2, 4)


def rules_in(ready):
    return {fix.finding.rule for file in changes(ready).files for fix in file.applied}


def assert_right_at_other_sizes(model, ready):
    """The batch grows, and the other side of `min` wins."""
    narrow = torch.randn(5, 2)
    for target in present("fx", "trace", "export"):
        torch.testing.assert_close(stock_graph(target, ready, X)(narrow), model(narrow))


def test_a_run_settles_what_source_cannot():
    assert [finding.fix for finding in traceready.rewrite(SOURCE).remaining] == ["unsafe"]
    model = load(SOURCE).Model()
    ready = prepare(model, (X,))
    assert "min-max-of-sizes" in rules_in(ready)
    assert_right_at_other_sizes(model, ready)


def test_an_annotation_gets_the_type_seen():
    source = """
from torch import nn


def scaled(x, gain):
    return x * gain


class Model(nn.Module):
    def __init__(self, gain):
        super().__init__()
        self.gain = gain

    def forward(self, x):
        return scaled(x, self.gain)
"""
    build = load(source).Model
    for gain, annotation in ((0.5, "gain: float"), (2, "gain: int")):
        ready = prepare(build(gain), (X,))
        assert annotation in changes(ready).diff
        for graph in (ready, *(stock_graph(t, ready, X) for t in present("fx", "script"))):
            torch.testing.assert_close(graph(X), X * gain)


@pytest.mark.parametrize(
    ("template", "reason"),
    [
        ("x.tanh()", "changes the result"),
        ("x.no_such_method()", "raise"),
        ("x.sigmoid()[:2]", "changes the result"),
        ("x.sigmoid().detach()", "training"),
        ("x.sigmoid() * bool(x.sum() < 1e9)", "breaks"),
    ],
)
def test_a_faulty_rule_is_dropped_and_the_others_stay(monkeypatch, template, reason):
    def check(call, facts):
        if (
            isinstance(call.func.value, ast.Call)
            and facts.called_name(call.func.value) == "reshape"
        ):
            new = Code(template.replace("x.sigmoid()", "torch.sigmoid(x * 1)"), x=call.func.value)
            return Hit(call, "a fault", fix(Replace(call, new)))
        return None

    faulty = Rule("faulty", check, (ast.Call,), Cause.PROXY, remedy="", names={"sigmoid"})
    monkeypatch.setitem(all_rules(), "faulty", faulty)
    model = load(SOURCE).Model().eval()
    ready = prepare(model, (X,))
    (dropped,) = changes(ready).dropped
    assert (dropped.rule, dropped.line) == ("faulty", 12) and reason in dropped.reason
    assert rules_in(ready) == {"len-of-tensor", "min-max-of-sizes"}
    assert_right_at_other_sizes(model, ready)


def test_an_export_that_was_given_up_is_not_called_compared(monkeypatch):
    monkeypatch.setattr("traceready.preparation.deadline.SECONDS", -1)
    model = load(SOURCE).Model().eval()
    report = changes(ready := prepare(model, (X,)))
    assert not any("export" in check for check in report.checked)
    assert any(note.startswith("Not checked: export") for note in report.notes)
    torch.testing.assert_close(torch.export.export(ready, (X,)).module()(X), model(X))
    assert any("export" in check for check in changes(prepare(model, (X,), check="export")).checked)


@pytest.mark.parametrize("page", [page for page in pages() if page.after], ids=lambda p: p.rule)
def test_prepare_does_what_fix_does_on_a_page(page):
    build = load(page.before).Model
    original, fixed = reference(build, page.inputs), page.verdicts("After")
    ready = prepare(original.restored(build), page.inputs[0])
    is_needed = "`prepare` needs no edit" not in page.text
    assert (page.rule in rules_in(ready)) == is_needed, changes(ready)
    assert original.grade(ready, "eager").verdict == "ok"
    for target in QUICK_TARGETS:
        assert RANK[original.grade(ready, target).verdict] >= RANK[fixed[target]], target
    for check in fixed.keys() - {*TARGETS, "compile"}:
        if check.split()[-1] in MISSING:
            continue
        assert verdict(original, lambda: prepare(build().eval(), page.inputs[0]), check) == "ok"
    many = nine_sizes(build, page.inputs)
    compiled = many.grade(prepare(many.restored(build), page.inputs[0], check=()), "compile")
    assert RANK[compiled.verdict] >= RANK[fixed["compile"]]

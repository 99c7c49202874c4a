"""Each page of `rewrites/` says what really happens."""

import re

import pytest
import torch
from catalogue import FOLDER, pages
from grading import MISSING, RANK, load, made_worse, nine_sizes, reference, verdict

import traceready
from traceready.rules import all_rules
from traceready.targets import TARGETS

pytestmark = pytest.mark.sampled

PAGES = pages()
FIXED = [page for page in PAGES if page.after]


def by_rule(chosen):
    return pytest.mark.parametrize("page", chosen, ids=lambda page: page.rule)


def rewritten(page, source):
    named = re.search(r"--target (\S+)", page.command)
    targets = named and named[1]
    return traceready.rewrite(source, targets=targets, unsafe_fixes=page.unsafe)


def test_each_rule_has_a_page_and_each_page_a_rule():
    assert [page.rule for page in PAGES] == sorted(all_rules())


def test_the_index_lists_each_page():
    index = (FOLDER / "README.md").read_text(encoding="utf-8")
    assert [page.rule for page in PAGES if f"({page.rule}.md)" not in index] == []


@by_rule(PAGES)
def test_the_page_has_its_parts(page):
    assert page.text.startswith(f"# {page.rule}\n")
    assert "\n## When the fix is safe\n" in page.text
    assert "\n## What it leaves alone\n" in page.text


@by_rule(PAGES)
def test_the_rule_finds_its_example(page):
    findings = traceready.rewrite(page.before, targets=TARGETS).findings
    assert page.rule in {finding.rule for finding in findings}


@by_rule(PAGES)
def test_compile_is_named_just_where_the_table_shows_harm(page):
    for row, source in ("Before", page.before), ("After", page.after):
        if source and not (row == "After" and "nn.GRU" in source):  # Only `prepare` compiles one.
            findings = traceready.rewrite(source, targets="compile").findings
            is_named = any("compile" in finding.targets for finding in findings)
            assert is_named == (page.verdicts(row)["compile"] != "ok"), row


@by_rule(FIXED)
def test_the_fix_is_the_one_shown_and_a_second_changes_nothing(page):
    assert rewritten(page, page.before).code == page.after
    again = rewritten(page, page.after)
    assert again.code == page.after
    left = {target for f in again.findings if f.rule == page.rule for target in f.targets}
    assert left.isdisjoint(t for t, outcome in page.verdicts("After").items() if outcome == "ok")


@by_rule([page for page in PAGES if not page.after])
def test_a_page_without_a_fix_has_none(page):
    result = traceready.rewrite(page.before, targets=TARGETS, unsafe_fixes=True, select=page.rule)
    assert result.code == page.before


@by_rule(FIXED)
def test_eager_results_are_equal_at_two_shapes(page):
    original = reference(load(page.before).Model, page.inputs)
    assert len({tuple(arguments[0].shape) for arguments in page.inputs}) == 2
    model = original.restored(load(page.after).Model)
    assert original.replay(model, 1e-6 if page.unsafe else 0).verdict == "ok"


@by_rule(FIXED)
def test_something_gets_better_and_nothing_worse(page):
    before, after = page.verdicts("Before"), page.verdicts("After")
    assert any(before[check] != "ok" and after[check] == "ok" for check in before)
    assert all(RANK[after[check]] >= RANK[before[check]] for check in before)


@by_rule(PAGES)
def test_the_table_holds_the_real_verdicts(page):
    torch.manual_seed(0)
    rows = {"Before": page.before, "After": page.after}
    original = reference(load(page.before).Model, page.inputs)
    many = nine_sizes(load(page.before).Model, page.inputs)
    for row, source in rows.items():
        if source:
            build, stated = load(source).Model, page.verdicts(row)
            claimed = {k: v for k, v in stated.items() if k.split()[-1] not in MISSING}
            found = {c: verdict(many if c == "compile" else original, build, c) for c in claimed}
            assert found == claimed, row


@by_rule(FIXED)
def test_no_other_exporter_gets_worse(page):
    before, after = load(page.before).Model, load(page.after).Model
    original = reference(before, page.inputs)
    assert made_worse(original, before, after, ["legacy-onnx", "strict-export"]) == {}


@by_rule(PAGES)
def test_each_target_that_suffers_is_named(page):
    findings = traceready.rewrite(page.before, targets=TARGETS).findings
    verdicts = page.verdicts("Before")
    if "torch.rand" in page.before:
        del verdicts["onnx"]  # ONNX Runtime draws other numbers, which is no fault.
    suffering = {target for target in verdicts.keys() & TARGETS if verdicts[target] != "ok"}
    assert suffering <= {target for finding in findings for target in finding.targets}
    wrong = {target for target in suffering if verdicts[target] == "wrong"}
    assert wrong <= {target for finding in findings for target in finding.silent}

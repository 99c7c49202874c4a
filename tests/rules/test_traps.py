"""Programs that the obvious fix would break. Each says in a header what must be decided for it.

# expect: RULE LEVEL            The level is safe, unsafe, report (no fix) or none (no finding).
# found with: OLD -> NEW        For none: a small change after which the rule does report.
# the assumption holds here     For unsafe: this program keeps its behaviour all the same.
"""

import copy
import re
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import pytest
import torch
from capture_grading import Reference, reseed
from grading import load, made_worse

from traceready import rewrite
from traceready.engine import Selection, check_text
from traceready.targets import TARGETS

FIXES = {"safe": {"safe"}, "unsafe": {"unsafe"}, "report": {None}, "none": set()}


class Trap(NamedTuple):
    name: str
    source: str
    rule: str
    level: str

    @classmethod
    def read(cls, path):
        source = path.read_text()
        return cls(path.stem, source, *re.search(r"^# expect: (\S+) (\w+)$", source, re.M).groups())


TRAPS = list(map(Trap.read, sorted((Path(__file__).parents[1] / "corpus" / "traps").glob("*.py"))))


def has_safe_fix(trap):
    return any(one.fix == "safe" for one in check_text(trap.source, Selection(tuple(TARGETS))))


def traps(*levels, run=False, changed=False):
    def marks(trap):
        return [pytest.mark.torchscript] if run and "torch.jit." in trap.source else []

    found = [t for t in TRAPS if t.level in levels and (not changed or has_safe_fix(t))]
    chosen = [pytest.param(t, id=t.name, marks=marks(t)) for t in found]
    return pytest.mark.parametrize("trap", chosen)


def fixes_offered(rule, source):
    return {f.fix for f in rewrite(source, targets=TARGETS).findings if f.rule == rule}


def exactly(value):
    """A form of a result in which `==` also tells types, dtypes and gradients apart."""
    if isinstance(value, torch.Tensor):
        contents = None if value.is_meta else value.tolist()
        return value.dtype, value.shape, value.device, value.requires_grad, contents
    if isinstance(value, dict):
        return exactly(list(value.items()))
    return type(value), [*map(exactly, value)] if isinstance(value, list | tuple) else value


def observed(source):
    module = load(source)
    reseed()
    return exactly(module.observe())


@traps(*FIXES)
def test_the_rule_decides_on_the_stated_level(trap):
    assert fixes_offered(trap.rule, trap.source) == FIXES[trap.level]


@traps("none")
def test_a_trap_without_a_finding_is_a_near_miss(trap):
    header = re.search(r"^# found with: (.*) -> (.*)$", trap.source, re.M)
    assert fixes_offered(trap.rule, trap.source.replace(*header.groups()))


@traps(*FIXES, run=True)
def test_a_default_fix_keeps_the_behaviour(trap):
    result = rewrite(trap.source, targets=TARGETS)
    assert (trap.rule in {finding.rule for finding in result.fixed}) == (trap.level == "safe")
    assert observed(result.code) == observed(trap.source)


@traps("unsafe", run=True)
def test_an_unsafe_fix_breaks_the_trap_unless_its_assumption_holds(trap):
    expected = observed(trap.source)
    result = rewrite(trap.source, targets=TARGETS, unsafe_fixes=True)
    assert trap.rule in {finding.rule for finding in result.fixed}
    try:
        is_kept = observed(result.code) == expected
    except (ArithmeticError, AttributeError, LookupError, RuntimeError, TypeError, ValueError):
        is_kept = False
    assert is_kept == ("# the assumption holds here" in trap.source)


class Called(Exception):
    """Ends `observe` at its first call of a model, with the model and the arguments."""


def first_call(source):
    def stop(model, arguments):
        raise Called(model, arguments)

    module = load(source)
    reseed()
    with torch.nn.modules.module.register_module_forward_pre_hook(stop):
        try:
            module.observe()
        except Called as call:
            return call.args
    return None, ()


@traps(*FIXES, run=True, changed=True)
def test_a_default_fix_makes_no_other_exporter_worse(trap):
    code = rewrite(trap.source, targets=TARGETS).code
    (before, example), original = first_call(trap.source), None
    if example and all(map(torch.is_tensor, example)):
        with suppress(Exception):  # Many traps cannot be copied, or run twice.
            original = Reference.of(lambda: copy.deepcopy(before), example)
    if original is None:
        pytest.skip("it has no model that repeats its results on tensors")
    after = first_call(code)[0]
    assert made_worse(original, lambda: copy.deepcopy(before), lambda: copy.deepcopy(after)) == {}

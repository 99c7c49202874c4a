"""`--target compile`: true findings, and fixes that compile and harm nothing else."""

import textwrap
from pathlib import Path

import pytest
import torch
from grading import QUICK_TARGETS, RANK, load, reference, verdict

from traceready import rewrite

CORPUS = Path(__file__).parents[1] / "corpus"
TEMPLATE = """\
import logging
import sys
import warnings

import torch
from torch import nn

log = logging.getLogger(__name__)


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc = nn.Linear(4, 4)
        self.verbose = True

    def forward(self, x):
        x = self.fc(x)
{}
        return x.relu()
"""
OUTPUTS = {
    "print": 'print("step", x.shape)',
    "contents": 'print("mean %.2f" % x.mean().item())',
    "format": 'print(f"{x.mean():.2f}")',
    "disabled logger": 'log.debug("step")',
    "several": 'logging.info("one")  # first\nwarnings.warn(\n    "two"\n)\nsys.stdout.write("")',
    "shared line": 'x = x * 2; print("step")',
    "setting": 'if self.verbose:\n    print("step")',
    "branch on contents": 'if x.abs().max() > 0:\n    warnings.warn("large")',
    "not scripting": 'if not torch.jit.is_scripting():\n    log.info("step")',
}
CHECKS = {
    "raise": 'if not x.isfinite().all():\n    raise ValueError("not finite")',
    "either": "if x.isnan().any() or x.isinf().any():\n    raise ValueError",
    "both": 'if x.isnan().any() and x.isnan().sum() > 1:\n    raise ValueError("nan")',
    "uint8": 'if x.isnan().to(torch.uint8).any():\n    raise ValueError("nan")',
    "item": 'if x.isnan().sum().item() > 0:\n    log.error("nan")\n    raise ValueError("nan")',
    "setting": 'if self.verbose and x.isnan().any():\n    raise ValueError("nan")',
    "rank": 'if x.dim() != 2 or x.isnan().any():\n    raise ValueError("bad")',
    "else": 'if x.isfinite().all():\n    x = x * 2\nelse:\n    raise ValueError("bad")',
    "elif": "if x.dim() != 2:\n    raise TypeError\nelif x.isnan().any():\n    raise ValueError",
    "negated assert": 'assert not x.isnan().any(), "nan"',
    "formatted assert": 'assert x.isfinite().all(), f"not finite: {x.shape}"',
    "optional": "m = x if self.verbose else None\nassert m is None or not m.isnan().any()",
    "range": "assert -100 < x.max() < 100",
    "allclose": "assert torch.allclose(x, x * 1)",
    "torch._assert": 'torch._assert(x.isfinite().all(), "not finite")',
}
BAD = torch.full((2, 4), torch.nan)


def model(body):
    return TEMPLATE.format(textwrap.indent(body, " " * 8))


def original_of(source):
    generator = torch.Generator().manual_seed(0)
    return reference(
        load(source).Model, [(torch.randn(n, 4, generator=generator),) for n in (2, 3)]
    )


def compiled(source):
    torch.compiler.reset()
    return torch.compile(load(source).Model(), fullgraph=True, backend="eager")


def for_compile(source):
    return [f for f in rewrite(source, targets="compile").findings if "compile" in f.targets]


def each(**tables):
    bodies = {f"{kind}: {name}": t[name] for kind, t in tables.items() for name in t}
    return pytest.mark.parametrize("body", bodies.values(), ids=list(bodies))


@each(output=OUTPUTS, check=CHECKS)
def test_the_fix_compiles_and_makes_no_other_target_worse(body):
    source = model(body)
    code = rewrite(source, targets="compile").code
    assert for_compile(source) and not for_compile(code)
    assert rewrite(code, targets="compile").code == code
    original, before, after = original_of(source), load(source).Model, load(code).Model
    if "torch._assert(" not in body or torch.__version__ < "2.15":
        assert verdict(original, before, "compile") == "fails"
    assert verdict(original, after, "compile") == "ok"
    assert original.replay(original.restored(after), 0).verdict == "ok"
    for target in QUICK_TARGETS:
        if (new := verdict(original, after, target)) != "ok":
            assert RANK[new] >= RANK[verdict(original, before, target)], target


@each(output=OUTPUTS, check=CHECKS)
def test_code_that_was_fixed_for_the_other_targets_is_made_to_compile(body):
    """Their helpers test `is_exporting()`, which is False under compile."""
    source = model(body)
    earlier = rewrite(source, targets="all").code
    code = rewrite(earlier, targets="compile").code
    assert for_compile(earlier) and not for_compile(code)
    original, before, after = original_of(source), load(earlier).Model, load(code).Model
    assert verdict(original, after, "compile") == "ok"
    for target in QUICK_TARGETS:
        if (new := verdict(original, after, target)) != "ok":
            assert RANK[new] >= RANK[verdict(original, before, target)], target


@pytest.mark.parametrize("targets", ["compile", "all,compile"])
@each(check=CHECKS)
def test_an_input_that_raised_still_raises(body, targets):
    source = model(body)
    code = rewrite(source, targets=targets).code
    assert rewrite(code, targets=targets).code == code
    with pytest.raises((ValueError, AssertionError)) as raised:
        load(source).Model()(BAD)
    with pytest.raises(raised.type):
        load(code).Model()(BAD)
    graph = compiled(code)
    graph(torch.ones(2, 4))
    with pytest.raises(RuntimeError):
        graph(BAD)


@each(output=OUTPUTS)
def test_eager_still_prints(body, capsys):
    for source in model(body), rewrite(model(body), targets="all,compile").code:
        torch.manual_seed(0)
        load(source).Model()(torch.ones(2, 4))
        print("<end>")
    before, after, _ = capsys.readouterr().out.split("<end>\n")
    assert after == before


@pytest.mark.parametrize(
    "body",
    [
        'assert x.isfinite().all(), "not finite"',
        "assert x.dim() == 2 and x.max().item() < 100",
        'if x.size(1) != 4:\n    print("bad")\n    raise ValueError("bad")',
        'if not torch.compiler.is_dynamo_compiling():\n    print("step")',
        "if not torch.compiler.is_compiling() and x.isnan().any():\n    x = x.nan_to_num()",
        "logits = x.abs()\nlogits.log()",
        "x = nn.ReLU()(x)",
    ],
)
def test_what_compiles_as_it_is_gets_no_finding(body):
    assert not for_compile(model(body))
    compiled(model(body))(torch.ones(2, 4))


@pytest.mark.parametrize(
    ("body", "level"),
    [
        ("print(x.add_(1))", "unsafe"),
        ("if x.max().item() > 0.1:\n    raise ValueError", "unsafe"),
        ("try:\n    assert not x.isnan().any()\nexcept AssertionError:\n    pass", "unsafe"),
        ("x.data = x.sign()", "unsafe"),
        ("assert torch.equal(x, x)", None),
        ("if self.training:\n    x = -x\nelif x.isnan().any():\n    raise ValueError", None),
        ("x = nn.LayerNorm(4)(x)", None),
    ],
)
def test_a_doubtful_fix_is_not_applied_by_default(body, level):
    assert [finding.fix for finding in for_compile(model(body))] == [level]
    with pytest.raises(Exception, match=r"(?i)dynamo|graph|guard"):
        compiled(model(body)).eval()(torch.ones(2, 4))


def test_a_suppressed_output_does_not_share_a_guard():
    source = model('print("one")\nprint("two")  # traceready: ignore')
    assert '\n        print("two")' in rewrite(source, targets="compile").code


def test_compile_is_named_only_when_it_is_chosen():
    source = model('print("step")\nif x.sum() > 0:\n    x = x.exp()')
    found = [
        [f.targets[-1] for f in rewrite(source, targets=t).findings] for t in ("all", "all,compile")
    ]
    assert found == [["onnx"], ["compile", "compile"]]


@pytest.mark.parametrize(("targets", "level"), [("compile", None), ("fx,compile", "unsafe")])
def test_the_decorators_for_a_loop_are_not_offered_to_compile(targets, level):
    source = model("x = total(x)") + "\n\ndef total(x):\n    return sum([r for r in x.tanh()])\n"
    assert [finding.fix for finding in rewrite(source, targets=targets).findings] == [level]


def test_a_file_that_c8b4604_fixed_is_made_to_compile():
    source = (CORPUS / "stored" / "every_helper_fixed_by_c8b4604.txt").read_text()
    result, x = rewrite(source, targets="compile"), torch.randn(2, 4, 6, 8)
    assert [finding.rule for finding in result.fixed] == ["tensor-check", "unguarded-output"]
    graph = compiled(result.code)
    torch.testing.assert_close(graph(x), load(source).Model()(x))
    with pytest.raises(RuntimeError, match="expected finite values"):
        graph(x * torch.nan)


@pytest.mark.parametrize("test", ["x.abs().max().item() > 100", "(x.abs() > 100).any()"])
def test_a_check_that_was_fixed_for_export_still_raises_under_compile(test):
    check = f"if {test}:\n    raise ValueError('too large')"
    fixed = load(rewrite(model(check), targets="all").code).Model()
    x = torch.ones(2, 4)
    for strict in (False, True):
        graph = torch.export.export(fixed, (x,), strict=strict).module()
        torch.testing.assert_close(graph(x), fixed(x))
    torch.compiler.reset()
    with pytest.raises(ValueError, match="too large"):
        torch.compile(fixed, backend="eager")(x * 1e6)

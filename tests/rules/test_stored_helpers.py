"""A file that commit c8b4604 fixed, with every helper in it, stays known and keeps working."""

import ast
from pathlib import Path

import pytest
import torch
from grading import load, reference, verdict

from traceready import rewrite
from traceready.helpers import HELPERS, functions, is_helper, operators, sequences

STORED = Path(__file__).parents[1] / "corpus" / "stored"
ORIGINAL = (STORED / "every_helper.py").read_text()
FIXED = (STORED / "every_helper_fixed_by_c8b4604.txt").read_text()


def functions_in(source):
    return [node for node in ast.parse(source).body if isinstance(node, ast.FunctionDef)]


def graded(source, target):
    generator = torch.Generator().manual_seed(0)
    inputs = [(torch.randn(s, generator=generator),) for s in [(2, 4, 6, 8), (3, 4, 10, 6)]]
    return verdict(reference(load(ORIGINAL).Model, inputs), load(source).Model, target)


def test_each_stored_helper_is_recognised():
    assert [is_helper(node) for node in functions_in(FIXED)] == [True] * 20


def test_a_function_with_only_the_name_of_a_helper_is_not_one():
    assert not any(map(is_helper, functions_in(FIXED.replace('    """', '    """Mine. '))))


def test_the_stored_file_is_left_alone():
    result = rewrite(FIXED, targets="all", unsafe_fixes=True)
    assert [one.targets for one in result.findings] == [("onnx",)]  # Its `_split`.
    assert result.code == FIXED


def test_new_fixes_reuse_the_stored_helpers():
    more = FIXED + "\n\n" + ORIGINAL[ORIGINAL.index("class Model") :].replace("Model", "Second")
    result = rewrite(more, targets="all", unsafe_fixes=True)
    assert len(result.fixed) >= 20 and {one.rule for one in result.remaining} == {"split-by-size"}
    names = [f.name for f in functions_in(result.code)]
    assert names == ["_assignable", "_record_assignment", *(f.name for f in functions_in(FIXED))]


@pytest.mark.parametrize(
    "target",
    ["eager", "fx", *(pytest.param(t, marks=pytest.mark.torchscript) for t in ("trace", "script"))],
)
def test_the_stored_file_runs(target):
    assert graded(FIXED, target) == "ok"


def test_the_text_of_the_helpers_is_their_code_without_notes_for_mypy():
    homes = (functions, operators, sequences)
    module = ast.parse("".join(Path(home.__file__).read_text() for home in homes))
    real = {node.name: ast.dump(node) for node in module.body if isinstance(node, ast.FunctionDef)}
    assert {name: ast.dump(functions_in(text)[0]) for name, text in HELPERS.items()} == real
    assert not any("type: ignore" in text for text in HELPERS.values())

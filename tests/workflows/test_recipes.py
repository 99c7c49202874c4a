"""Each recipe in the docs runs as it is written. They end in checks of their own."""

import re
from pathlib import Path

import pytest
import torch
from grading import load

pytestmark = pytest.mark.sampled

PAGE = (Path(__file__).parents[2] / "docs" / "recipes.md").read_text(encoding="utf-8")
RECIPES = re.findall(r"^## (.*?)\n.*?^```python\n(.*?)^```", PAGE, re.MULTILINE | re.DOTALL)


def test_each_heading_has_a_recipe_with_a_check():
    assert len(RECIPES) == PAGE.count("\n## ") == 5
    assert all("assert" in code for _, code in RECIPES)


@pytest.mark.parametrize(
    "code",
    [
        pytest.param(code, id=title, marks=[pytest.mark.pretrained] * ("from_pretrained" in code))
        for title, code in RECIPES
    ],
)
def test_a_recipe(code, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)
    load(code)
    assert {path.name for path in tmp_path.iterdir()} == set(re.findall(r'f="(.*?)"', code))

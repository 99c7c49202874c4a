"""A package that was fixed for export alone, with its helpers in a module of their own."""

import importlib
import sys
from pathlib import Path

import torch

from traceready.cli import main


def test_the_stored_package_is_known_and_can_be_completed(in_project):
    Path("stored_shop").mkdir()
    Path("stored_shop/__init__.py").touch()
    for stored in Path(__file__).with_name("helpers_2").iterdir():
        Path("stored_shop", f"{stored.stem}.py").write_text(stored.read_text())
    assert main(["fix", "--diff", "--target", "export"]) == 0
    assert main(["check", "--target", "fx"]) == 1
    assert main(["fix", "--target", "fx"]) == 0
    sys.path.insert(0, str(Path.cwd()))
    graph = torch.fx.symbolic_trace(importlib.import_module("stored_shop.square").Square())
    assert graph(torch.ones(2, 9)).shape == (2, 3, 3)

"""The models of a ParityBench checkout.

Each of its generated files holds one project's code, and ends in `TESTCASES`: a list of a class, a
function that gives its constructor's arguments, and one that gives those of `forward`.
"""

import builtins
import filecmp
import random
import shutil
import sys
from fnmatch import fnmatch
from hashlib import sha256
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any
from unittest.mock import MagicMock

import torch
import torchvision  # noqa: F401  Most files import it, so it is loaded before any fork.
from capture_grading import Arguments, Builder
from torch import nn

from traceready import TracereadyError

PARTS = 4
MODELS_PER_FILE = 4
MOST_INPUT_VALUES = 200_000
MOST_WEIGHTS = 5_000_000

# The files import packages that their models do not use. Only these are real, whatever else is
# installed, so that a figure does not depend on the environment.
_REAL = {"torch", "torchvision", "numpy", "PIL", "sympy", "networkx", "typing_extensions"}


class ParityBench:
    def __init__(self, checkout: Path, part: int, count: int, only: str) -> None:
        """The hash of a file's name puts it into a part, and orders the files there."""
        nested = checkout / "generated"
        self.folder = (nested if nested.is_dir() else checkout).resolve()
        hashes = {p.stem: sha256(p.name.encode()).digest() for p in self.folder.glob("test_*.py")}
        if not hashes:
            raise TracereadyError(f"{checkout} is not a ParityBench checkout: it has no test_*.py")
        chosen = sorted((h[1:], stem) for stem, h in hashes.items() if h[0] % PARTS == part)
        self.groups = [stem for _, stem in chosen[:count] if fnmatch(stem, only)]

    def copy_source(self, folder: Path) -> None:
        for group in self.groups:
            shutil.copyfile(self.folder / f"{group}.py", folder / f"{group}.py")

    def is_changed(self, group: str, fixed: Path) -> bool:
        return not filecmp.cmp(self.folder / f"{group}.py", fixed / f"{group}.py", shallow=False)

    def models(self, group: str) -> dict[int, str]:
        cases = _cases(self.folder, group)
        sample = random.Random(0).sample(range(len(cases)), min(len(cases), MODELS_PER_FILE))
        return {number: f"{group}:{cases[number][0].__name__}" for number in sorted(sample)}

    def builder(self, group: str, number: int, fixed: Path | None) -> Builder:
        cls, constructor_arguments, *_ = _cases(fixed or self.folder, group)[number]

        def build() -> nn.Module:
            args, kwargs = constructor_arguments()
            return cls(*args, **kwargs)

        return build

    def example(self, group: str, number: int) -> Arguments | None:
        """Only small models count, and only those that take nothing but positional tensors."""
        args, kwargs = _cases(self.folder, group)[number][2]()
        if kwargs or not all(map(torch.is_tensor, args)):
            return None
        weights = self.builder(group, number, None)().parameters()
        too_large = sum(map(torch.numel, args)) > MOST_INPUT_VALUES
        return None if too_large or sum(map(torch.numel, weights)) > MOST_WEIGHTS else tuple(args)


def _cases(folder: Path, group: str) -> list[Any]:
    """Run a file once. Call this in a child process only."""
    if group not in sys.modules:
        file = folder / f"{group}.py"
        module = sys.modules[group] = ModuleType(group)
        module.__file__ = str(file)
        _stand_in_for_imports(group)
        exec(compile(file.read_bytes(), str(file), "exec", dont_inherit=True), vars(module))
    return sys.modules[group].TESTCASES


def _stand_in_for_imports(importer: str) -> None:
    real_import = builtins.__import__

    def importing(
        name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
    ) -> Any:
        if not globals or globals.get("__name__") != importer:
            return real_import(name, globals, locals, fromlist, level)
        if name == "_paritybench_helpers":
            return _Helpers
        if name.partition(".")[0] not in _REAL | sys.stdlib_module_names:
            return MagicMock()
        _stand_in_if_removed(name)
        if hasattr(sys.modules[name], "__path__"):
            for part in fromlist or ():
                if part != "*" and not hasattr(sys.modules[name], part):
                    _stand_in_if_removed(f"{name}.{part}")
        return real_import(name, globals, locals, fromlist, level)

    builtins.__import__ = importing


def _stand_in_if_removed(name: str) -> None:
    """The projects are older than some of what Python and torch have dropped."""
    package, _, last = name.rpartition(".")
    if package:
        _stand_in_if_removed(package)
    try:
        import_module(name)
    except ModuleNotFoundError as error:
        if error.name != name:
            raise
        sys.modules[name] = MagicMock(__path__=[], __spec__=None, __name__=name)
        if package:
            setattr(sys.modules[package], last, sys.modules[name])


class _Settings(dict[str, Any]):
    def __getattr__(self, name: str) -> Any:
        return self[name]


class _Activation(nn.ReLU):
    expansion = 1


class _Helpers:
    """What the files use of ParityBench's own helper module."""

    _mock_config = _Settings
    _paritybench_base = object

    @staticmethod
    def _mock_layer(inputs: Any = None, outputs: Any = None, *_: Any, **options: Any) -> nn.Module:
        return nn.Linear(inputs, outputs, **options) if inputs and outputs else _Activation()

    @staticmethod
    def _fails_compile() -> Any:
        return lambda test: test

    @staticmethod
    def patch_functional() -> None:
        """torch stays as it is."""

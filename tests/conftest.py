"""What all the tests share: published models, fixed once, and skips for a newer torch."""

import importlib
import importlib.util
import re
import shutil
import subprocess
import sys
import traceback
from pathlib import Path

import pytest
import torch

_LACK = re.compile(r"torch\.jit' has no attribute '\w+'|has no torch\.jit\.\w+")
_SOURCE = Path(importlib.util.find_spec("traceready").origin).parent
_HAS_TORCHSCRIPT = hasattr(torch.jit, "trace")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    """A test that calls a part of TorchScript which this torch has removed is skipped.

    Where traceready itself makes that call, the test fails.
    """
    try:
        return (yield)
    except Exception as error:
        origin = Path(traceback.extract_tb(error.__traceback__)[-1].filename)
        is_ours = isinstance(error, AttributeError) and origin.is_relative_to(_SOURCE)
        if not _HAS_TORCHSCRIPT and not is_ours and (lack := _LACK.search(str(error))):
            pytest.skip(f"torch {torch.__version__}: {lack[0]}")
        raise


def pytest_runtest_setup(item):
    """timm 0.4.12 and spandrel call `torch.jit.script` when they are imported."""
    values = getattr(getattr(item, "callspec", None), "params", {}).values()
    is_other_target = any(v in ("fx", "export", "onnx") for v in values if isinstance(v, str))
    is_marked = item.get_closest_marker("torchscript") and not is_other_target
    is_published = {"swin_modules", "swinir_modules"} & {*item.fixturenames}
    if not _HAS_TORCHSCRIPT and (is_marked or is_published):
        pytest.skip(f"torch {torch.__version__} has no torch.jit.trace or torch.jit.script")


def _fixed_copy(package, folder, *parts):
    """Copy an installed package into `folder`, and run a default fix on `parts` of it, or all."""
    home = Path(importlib.util.find_spec(package).origin).parent
    copy = shutil.copytree(home, folder / package, ignore=shutil.ignore_patterns("__pycache__"))
    paths = [str(copy / part) for part in parts] or [str(copy)]
    command = [sys.executable, "-m", "traceready", "fix", *paths]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode in (0, 1), done.stderr
    return folder


def _imported_beside(package, folder, module):
    """Import a module of the copy under another package name, so that the original stays."""
    name = f"fixed_{package}"
    spec = importlib.util.spec_from_file_location(name, folder / package / "__init__.py")
    sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules[name])
    return tuple(importlib.import_module(f"{root}.{module}") for root in (package, name))


@pytest.fixture(scope="session")
def fixed_timm(tmp_path_factory):
    """A folder that holds a fixed copy of timm."""
    return _fixed_copy("timm", tmp_path_factory.mktemp("fixed"))


@pytest.fixture(scope="session")
def swin_modules(fixed_timm):
    """timm's `swin_transformer` module: the original, and the fixed one."""
    return _imported_beside("timm", fixed_timm, "models.swin_transformer")


@pytest.fixture(scope="session")
def swinir_modules(tmp_path_factory):
    """spandrel's SwinIR package: the original, and the fixed one."""
    folder = _fixed_copy("spandrel", tmp_path_factory.mktemp("fixed"), "architectures/SwinIR")
    return _imported_beside("spandrel", folder, "architectures.SwinIR")

"""What all the tests share: the markers, a device, a seed, and published models, fixed once."""

import copy
import functools
import gc
import importlib
import importlib.util
import os
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest
import simulated_cuda
import torch

from traceready.runtime import unavailable


def pytest_addoption(parser):
    parser.addoption("--simulated-cuda", action="store_true", help="simulate a GPU on the CPU")


def pytest_configure(config):
    gc.set_threshold(100_000, 20, 100)  # As it is, the collector takes an eighth of the time.
    if config.getoption("--simulated-cuda"):
        simulated_cuda.install()
        site = str(Path(simulated_cuda.__file__).with_name("simulated_cuda_site"))
        paths = filter(None, [site, os.environ.get("PYTHONPATH")])
        os.environ["PYTHONPATH"] = os.pathsep.join(paths)  # For the processes that tests start.


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """In a file that is `sampled`, each test keeps every fourth case. The others are `thorough`."""
    seen = Counter()
    for item in items:
        if item.get_closest_marker("sampled") and not item.get_closest_marker("cuda"):
            if seen[item.function] % 4:
                item.add_marker("thorough")
            seen[item.function] += 1


def pytest_runtest_setup(item):
    if item.get_closest_marker("torchscript") and (reason := unavailable("trace")):
        pytest.skip(f"it needs TorchScript: {reason}")
    if item.get_closest_marker("cuda") and not torch.cuda.is_available():
        pytest.skip("it needs a GPU")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def device(request):
    return request.param


@pytest.fixture(autouse=True, scope="session")
def _onnx_operators_listed_once():
    """torch's ONNX exporter builds the same table for each export, which takes about a second."""
    from torch.onnx._internal.exporter._registration import ONNXRegistry

    build = ONNXRegistry.from_torchlib

    @functools.cache
    def built(has_vision_operators, *args, **kwargs):
        return build(*args, **kwargs)

    def from_torchlib(*args, **kwargs):
        registry = copy.copy(built("torchvision" in sys.modules, *args, **kwargs))
        registry.functions = {name: [*found] for name, found in registry.functions.items()}
        return registry

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ONNXRegistry, "from_torchlib", staticmethod(from_torchlib))
        yield


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.fixture(autouse=True)
def _device_survives():
    yield
    if simulated_cuda.state.poisoned:
        simulated_cuda.state.reset()
        pytest.fail("a device-side assert ended the use of the simulated GPU")


@pytest.fixture
def in_project(tmp_path, monkeypatch):
    """Work in `tmp_path`, and afterwards forget what was imported from there."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    yield
    for name, module in list(sys.modules.items()):
        if str(vars(module).get("__file__")).startswith(str(tmp_path)):
            del sys.modules[name]


def _fixed_copy(package, folder, *parts):
    """Copy an installed package into `folder`, and run a default fix on `parts` of it, or all."""
    home = Path(importlib.util.find_spec(package).origin).parent
    copied = shutil.copytree(home, folder / package, ignore=shutil.ignore_patterns("__pycache__"))
    paths = [str(copied / part) for part in parts] or [str(copied)]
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

"""`prepare` reaches all the code that a model runs, and leaves everything else as it was."""

import copy
import functools
import linecache
import pickle
import subprocess
import sys
import threading
from pathlib import Path

import pytest
import torch
from grading import load, present
from stock import stock_graph
from torch import fx, nn

from traceready import TracereadyError, changes, prepare

HEAD = """
import functools

import torch
from torch import nn


def halves(x):
    return x.reshape(int(x.shape[0] * 2), -1)


class Base(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc = nn.Linear(4, 4)

    def forward(self, x):
        return self.fc(x).reshape(int(x.shape[0] * 2), -1)
"""

WAYS = {
    "inherited": "class Model(Base):\n    pass",
    "super": "class Model(Base):\n    def forward(self, x):\n        return super().forward(x) + 1",
    "named base": "class Model(Base):\n    def forward(self, x): return Base.forward(self, x)",
    "helper": "class Model(nn.Module):\n    def forward(self, x):\n        return halves(x)",
    "stored function": """
class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.step = halves

    def forward(self, x):
        return self.step(x)
""",
    "stored partial": """
class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.steps = [functools.partial(halves)]

    def forward(self, x):
        return self.steps[0](x)
""",
    "decorated": """
def doubled(method):
    @functools.wraps(method)
    def wrapper(self, x):
        return 2 * method(self, x)

    return wrapper


class Model(nn.Module):
    @doubled
    def forward(self, x):
        return x.reshape(int(x.shape[0] * 2), -1)
""",
    "closure": """
def make(parts):
    class Local(nn.Module):
        def forward(self, x):
            return x.reshape(int(x.shape[0] * 2), -1) * parts

    return Local


Model = make(3)
""",
    "static and private": """
class Model(nn.Module):
    @staticmethod
    def __rows(x):
        return int(x.shape[0] * 2)

    def forward(self, x):
        return x.reshape(self.__rows(x), -1)
""",
    "diamond": """
class Left(Base):
    def forward(self, x):
        return super().forward(x) + 1


class Right(Base):
    def forward(self, x):
        return super().forward(x) * 2


class Model(Left, Right):
    pass
""",
    "child": "Model = lambda: nn.Sequential(nn.ReLU(), Base())",
}

X, OTHER = torch.randn(2, 4), torch.randn(6, 4)


def assert_dynamic(model, ready):
    """Only the fixed code is right at another batch size: a guard would raise."""
    assert "int(x.shape[0] * 2)" in changes(ready).diff
    graphs = [stock_graph(target, ready, X) for target in present("fx", "trace", "export")]
    for graph in (ready, *graphs):
        torch.testing.assert_close(graph(OTHER), model(OTHER))


def assert_unfixed(model):
    """The original's `int()` stops FX, and freezes the batch size in a trace."""
    with pytest.raises(TypeError, match=r"int\(\) argument .* not 'Proxy'"):
        fx.symbolic_trace(model)
    if present("trace"):
        assert torch.jit.trace(model, X)(OTHER).shape != model(OTHER).shape


@pytest.mark.parametrize("way", WAYS)
def test_fixed_code_is_reached(way):
    module = load(HEAD + "\n\n" + WAYS[way])
    model, names = module.Model().eval(), dict(vars(module))
    assert_unfixed(model)
    assert_dynamic(model, prepare(model, (X,)))
    assert {k: v for k, v in vars(module).items() if k != "__warningregistry__"} == names
    for untouched in (model, module.Model()):
        assert_unfixed(untouched)


def test_a_function_of_another_module():
    helpers = load(HEAD)
    source = f"""
from torch import nn

import {helpers.__name__} as helpers


class Model(nn.Module):
    def forward(self, x):
        return helpers.halves(x)
"""
    model, function = load(source).Model(), helpers.halves
    assert_dynamic(model, prepare(model, (X,)))
    assert helpers.halves is function


def test_a_class_from_a_notebook(monkeypatch):
    namespace = {"__name__": "__main__"}
    cells = ["import torch\nfrom torch import nn\n", HEAD.partition("import nn\n")[2]]
    for number, cell in enumerate(cells):
        name = f"<ipython-input-{number}-abc>"
        monkeypatch.setitem(linecache.cache, name, (len(cell), None, cell.splitlines(True), name))
        exec(compile(cell, name, "exec"), namespace)
    model = namespace["Base"]()
    assert_dynamic(model, prepare(model, (X,)))


def test_code_without_source_is_left_and_reported():
    namespace = {}
    exec(HEAD, namespace)
    model = namespace["Base"]()
    ready = prepare(model, (X,))
    assert changes(ready).diff == ""
    assert "has no source" in str(changes(ready))
    torch.testing.assert_close(ready(OTHER), model(OTHER))


def test_a_file_that_changed_since_import_is_not_used():
    module = load(HEAD)
    Path(module.__file__).write_text(HEAD.replace("self.fc(x)", "(self.fc(x) + 1)"))
    model = module.Base()
    ready = prepare(model, (X,))
    assert "has changed since it was imported" in str(changes(ready))
    torch.testing.assert_close(ready(OTHER), model(OTHER))


def test_globals_stay_live_and_wrapped_functions_stay_leaves():
    module = load("""
import torch
from torch import nn

SETTINGS = {"gain": 1.0}


@torch.fx.wrap
def opaque(x):
    return x if x.sum() > 0 else -x


class Model(nn.Module):
    def forward(self, x):
        return opaque(x).reshape(int(x.shape[0] * 2), -1) * SETTINGS["gain"]
""")
    model = module.Model()
    ready = prepare(model, (X,), targets="fx")
    module.SETTINGS = {"gain": 3.0}
    graph = fx.symbolic_trace(ready)
    assert "opaque" in graph.code
    for x in (OTHER.abs(), -OTHER.abs()):
        torch.testing.assert_close(graph(x), model(x))


STATEFUL = """
import torch
from torch import nn


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(4, 4), nn.Linear(4, 4)
        self.second.weight = self.first.weight
        self.norm = nn.BatchNorm1d(4)
        self.offset = torch.arange(4)

    def forward(self, x):
        y = self.norm(self.second(self.first(x))) + self.offset
        return y.reshape(int(x.shape[0] * 2), -1) * torch.tensor([1.0, 2.0])
"""


@pytest.fixture
def model():
    return load(STATEFUL).Model()


@pytest.mark.parametrize("training", [True, False])
def test_the_result_is_the_same_model(model, training):
    model.train(training)
    weights, random = copy.deepcopy(model.state_dict()), torch.get_rng_state()
    ready = prepare(model, (X,))
    assert isinstance(ready, type(model)) and type(ready).__module__ == type(model).__module__
    assert repr(ready) == repr(model)
    assert {module.training for module in ready.modules()} == {training}
    assert ready.second.weight is ready.first.weight is not model.first.weight
    assert ready.first.weight.data_ptr() == model.first.weight.data_ptr()
    assert ready.norm.running_mean.data_ptr() != model.norm.running_mean.data_ptr()
    for subject in (model, ready):
        assert list(subject.state_dict()) == list(weights)
        torch.testing.assert_close(subject.state_dict(), weights, rtol=0, atol=0)
    assert torch.equal(torch.get_rng_state(), random)


def test_constants_become_buffers_of_the_instance(model):
    model.offset = torch.arange(4) * 5
    ready = prepare(model.eval(), (X,))
    assert "offset" in dict(ready.named_buffers()) and "offset" in vars(model)
    torch.testing.assert_close(ready(OTHER), model(OTHER))
    assert not torch.export.export(ready, (X,)).graph_signature.lifted_tensor_constants
    assert ready.to("meta")(X.to("meta")).is_meta and not model.first.weight.is_meta


def test_attributes_that_cannot_be_copied_are_shared(model):
    class Settings(dict):
        __getattr__ = dict.__getitem__

    model.settings, model.nested = Settings(depth=2), [[threading.Lock()]]
    ready = prepare(model.eval(), (X,))
    assert ready.settings is model.settings and ready.first is not model.first
    assert_dynamic(model, ready)


def test_hooks_are_kept(model):
    model.first.register_forward_hook(lambda module, args, output: output * 3)
    model.register_forward_pre_hook(lambda module, args: args[0] + 1)
    ready = prepare(model.eval(), (X,))
    torch.testing.assert_close(ready(OTHER), model(OTHER))


def test_it_trains_as_the_original_does(model):
    twin, ready = copy.deepcopy(model), prepare(model, (X,))
    for subject in (twin, ready):
        subject(OTHER).square().mean().backward()
        torch.optim.SGD(subject.parameters(), lr=0.1).step()
    torch.testing.assert_close(ready.state_dict(), twin.state_dict())
    assert model.first.weight.grad is None


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m))])
def test_a_copy_is_prepared_too(model, duplicate):
    twin = duplicate(prepare(model.eval(), (X,)))
    assert twin.first.weight.data_ptr() != model.first.weight.data_ptr()
    assert_dynamic(model, twin)


def test_a_pickle_opens_in_another_process(model, tmp_path):
    torch.save([prepare(model.eval(), (X,)), X, OTHER, model(OTHER)], tmp_path / "ready.pt")
    tracers = {"trace": "torch.jit.trace(ready, x)", "fx": "torch.fx.symbolic_trace(ready)"}
    script = (
        f"import torch; ready, x, other, want = torch.load({str(tmp_path / 'ready.pt')!r}, "
        "weights_only=False)"
    )
    for target in present(*tracers):
        script += f"; torch.testing.assert_close({tracers[target]}(other), want)"
    home = Path(sys.modules[type(model).__module__].__file__).parent
    done = subprocess.run([sys.executable, "-c", script], cwd=home, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.torchscript
def test_torchscript_reads_the_new_text(model):
    ready = prepare(model.eval(), (X,))
    torch.testing.assert_close(torch.jit.script(ready)(OTHER), model(OTHER))
    assert changes(ready).script_fallback is None


def test_torch_compile_takes_it_whole(model):
    compiled = torch.compile(prepare(model.eval(), (X,)), backend="eager", fullgraph=True)
    torch.testing.assert_close(compiled(OTHER), model(OTHER))


def test_preparing_twice_is_preparing_once(model):
    assert_dynamic(model.eval(), prepare(prepare(model, (X,)), (X,)))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model: prepare(functools.partial(model), (X,)), "Module"),
        (lambda model: prepare(model, (torch.ones(2, 5),)), "rejects these arguments"),
        (lambda model: prepare(model, (X,), targets="tflite"), "tflite"),
        (lambda model: prepare(model, (X,), ignore="no-such-rule"), "no-such-rule"),
        (lambda model: prepare(nn.LazyLinear(2), (X,)), "lazy"),
        (lambda model: changes(model), "not a model that prepare returned"),
    ],
)
def test_bad_input_is_named_and_the_model_untouched(model, call, message):
    weights = copy.deepcopy(model.state_dict())
    with pytest.raises(TracereadyError, match=message):
        call(model)
    torch.testing.assert_close(model.state_dict(), weights, rtol=0, atol=0)


def test_a_model_that_is_not_deterministic_is_not_called_compared():
    source = HEAD.replace("functools", "os").replace("fc(x)", "fc(x + sum(os.urandom(64)))")
    report = changes(prepare(load(source).Base(), (X,)))
    assert report.checked == [] and "not deterministic" in str(report)


def test_noise_at_other_sizes_alone_drops_no_fix():
    noise = "fc(x if x.shape[0] == 2 else x + sum(os.urandom(64)))"
    report = changes(
        prepare(load(HEAD.replace("functools", "os").replace("fc(x)", noise)).Base(), (X,))
    )
    assert "int(x.shape[0] * 2)" in report.diff and not report.dropped
    assert not any("derived inputs" in check for check in report.checked)
    assert "does not repeat its own result" in str(report)

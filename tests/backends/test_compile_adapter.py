"""What a prepared model does for `torch.compile`."""

import copy

import pytest
import torch
import torch.nn.functional as F
from grading import load
from torch import nn

from traceready import prepare


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.manual_seed(0)
    yield
    torch.compiler.reset()


class Compiled:
    """A compiled model, and the record of sizes of each of its graphs."""

    def __init__(self, model, backend="eager", fullgraph=True, **options):
        self.envs = []

        def record(graph, inputs):
            self.envs.append(torch._guards.TracingContext.get().fake_mode.shape_env)
            return torch._dynamo.lookup_backend(backend)(graph, inputs)

        self.run = torch.compile(model, fullgraph=fullgraph, backend=record, **options)


class Windows(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc = nn.Linear(4, 4)

    def forward(self, x):
        batch, length = x.shape
        padded = F.pad(x, (0, (4 - length % 4) % 4))
        windows = self.fc(padded.view(batch, padded.shape[1] // 4, 4).reshape(-1, 4))
        y = windows.view(batch, -1)[:, :length].contiguous()
        if length // 3 > 2:
            y = y + length % 5
        return y.t().reshape(-1)


@pytest.mark.parametrize("backend", ["eager", "aot_eager"])
def test_the_graphs_are_right_at_every_size(backend):
    model = Windows()
    ready = prepare(model, (torch.randn(2, 6),), check=())
    compiled = Compiled(ready, backend)
    with torch._dynamo.config.patch(recompile_limit=32):
        for length in (6, 13, *range(1, 20)):
            x = torch.randn(2, length, requires_grad=True)
            got, want = compiled.run(x), model(x)
            torch.testing.assert_close(got, want)
            slopes = (torch.autograd.grad(y.square().sum(), x) for y in (got, want))
            torch.testing.assert_close(*slopes)
    assert len(compiled.envs) <= 8


def test_a_size_that_is_proved_to_divide_needs_no_guard():
    class Model(nn.Module):
        def forward(self, x):
            padded = F.pad(x, (0, (4 - x.shape[0] % 4) % 4))
            return padded.view(-1, 4).sum(1) if padded.shape[0] % 4 == 0 else x

    def guards(**options):
        compiled = Compiled(prepare(Model(), (torch.ones(14),), check=(), **options), dynamic=True)
        compiled.run(torch.ones(14))
        return [str(guard.expr) for guard in compiled.envs[0].guards]

    assert not any("Mod" in guard for guard in guards())
    assert any("Mod" in guard for guard in guards(ignore="sizes"))


def test_a_size_of_one_gets_a_graph_of_its_own():
    class Model(nn.Module):
        def forward(self, x, y):
            return x * 2 if x.shape[0] > 1 and (y.shape[0] + 1) // 2 > 1 else x

    compiled = Compiled(prepare(Model(), (torch.ones(3), torch.ones(5)), check=()), dynamic=True)
    for sizes in ((3, 5), (1, 5), (3, 2), (3, 1), (0, 5), (2, 3)):
        args = [torch.ones(size) for size in sizes]
        torch.testing.assert_close(compiled.run(*args), Model()(*args))


class Typed(nn.Module):
    def forward(self, x, extra=None):
        if torch.jit.isinstance(extra, list[torch.Tensor]):
            return x + extra[0]
        if torch.jit.isinstance(extra, torch.Tensor):
            return x * extra
        return x if torch.jit.isinstance(extra, (int, float)) else -x


def test_the_type_test_of_torchscript_compiles():
    x = torch.randn(3)
    compiled = Compiled(prepare(Typed(), (x, x), check=()))
    for extra in (x, [x], None, [1.0], 2):
        torch.testing.assert_close(compiled.run(x, extra), Typed()(x, extra))
    with pytest.raises(torch._dynamo.exc.Unsupported):  # Other models are left as they were.
        Compiled(Typed()).run(x, x)


@pytest.mark.parametrize("targets", ["compile", "export"])
def test_more_prepared_models_than_one_function_may_have_graphs(targets):
    source = "import torch\nclass Model(torch.nn.Module):\n def forward(self, x):\n  return x * {}"
    x = torch.ones(2)
    with torch._dynamo.config.patch(recompile_limit=2):
        for factor in range(4):
            ready = prepare(load(source.format(factor)).Model(), (x,), targets=targets, check=())
            torch.testing.assert_close(Compiled(ready).run(x), x * factor)


def test_graph_breaks_keywords_copies_and_prepared_children():
    class Broken(nn.Module):
        def forward(self, x, *, scale=1.0):
            x = x.sin() * scale
            torch._dynamo.graph_break()
            return x.cos()

    x = torch.randn(2, 6)
    compiled = Compiled(prepare(Broken(), (x,), check=()), fullgraph=False)
    torch.testing.assert_close(compiled.run(x, scale=2.0), Broken()(x, scale=2.0))
    assert len(compiled.envs) == 2
    ready = prepare(Windows(), (x,), check=())
    parent = nn.Sequential(ready, nn.Unflatten(0, (2, -1)), copy.deepcopy(ready))
    torch.testing.assert_close(Compiled(parent, dynamic=True).run(x), parent(x))

"""What cannot stay symbolic takes the value seen, behind a guard."""

from functools import partial

import pytest
import torch
from grading import MISSING, load, reference
from torch import fx

from traceready import changes, prepare, verify

TRACERS = {
    "fx": lambda model, x: fx.symbolic_trace(model),
    "trace": lambda model, x: torch.jit.trace(model, x),
}


def model_of(body, parameters="x"):
    lines = "".join(f"        {line}\n" for line in body.splitlines())
    head = "import torch\nfrom torch import nn\nclass Model(nn.Module):\n"
    return load(f"{head}    def forward(self, {parameters}):\n{lines}").Model().eval()


@pytest.mark.parametrize("tracer", TRACERS)
@pytest.mark.parametrize(
    ("body", "refused"),
    [
        ("if x.dim() == 3:\n    return x.sum(1)\nreturn x * 2", torch.ones(2, 3, 4)),
        ("if x.dtype == torch.float64:\n    return -x\nreturn x * 2", torch.ones(2, 3).double()),
        ("if x.shape[1] > 4:\n    return x[:, :4]\nreturn x * 2", torch.ones(2, 9)),
        ("return sum(x[:, i] * i for i in range(x.size(1)))", torch.ones(2, 5)),
    ],
    ids=["rank", "dtype", "size", "loop"],
)
def test_a_guard_names_the_line_and_the_batch_stays_dynamic(tracer, body, refused):
    model, x, batch = model_of(body), torch.randn(2, 3), torch.randn(7, 3)
    ready = prepare(model, (x,))
    graph = TRACERS[tracer](ready, x)
    if tracer == "fx":
        graph.graph.eliminate_dead_code()
        graph.recompile()
    torch.testing.assert_close(graph(batch), model(batch))
    with pytest.raises((AssertionError, torch.jit.Error), match=r"\.py:5: this graph is valid"):
        graph(refused)
    assert [guard.line for guard in changes(ready).guards] == [5]
    torch.testing.assert_close(ready(refused), model(refused))


def test_a_flag_and_an_omitted_argument():
    body = "if mask is not None:\n    x = x * mask\nreturn x.exp() if grow else x"
    model, x = model_of(body, "x, mask=None, grow=True"), torch.randn(2, 3)
    ready = prepare(model, (x,))
    graph = fx.symbolic_trace(ready)
    torch.testing.assert_close(graph(x), model(x))
    for name, value in (("mask", x), ("grow", False)):
        with pytest.raises(AssertionError, match=f"`{name}` is"):
            graph(x, **{name: value})
        torch.testing.assert_close(ready(x, **{name: value}), model(x, **{name: value}))


def test_a_value_that_depends_on_contents_is_never_frozen():
    model, x = model_of("while x.norm() > 1:\n    x = x / 2\nreturn x"), torch.ones(2, 3)
    ready = prepare(model, (x,))
    assert "tensor-branch" in {note.rule for note in changes(ready).left}
    with pytest.raises(fx.proxy.TraceError, match="never frozen"):
        fx.symbolic_trace(ready)
    with pytest.raises(torch.jit.Error, match="valid only while"):
        torch.jit.trace(ready, x)(x * 100)
    torch.testing.assert_close(torch.jit.script(ready)(x * 100), model(x * 100))


def test_what_forward_keeps_on_the_module_does_not_stay_a_proxy():
    body = "self.mean = self.mean.type_as(x)\nself.seen.append(x)\nself.last = x\n"
    model, x = model_of(body + "return x - self.mean if x.dim() == 2 else x"), torch.randn(2, 3)
    model.mean, model.seen = torch.ones(3), []
    ready = prepare(model, (x,))
    torch.testing.assert_close(fx.symbolic_trace(ready)(x), x - 1)
    assert ready.seen == [] and not hasattr(ready, "last")
    torch.testing.assert_close(ready(x), x - 1)


def test_export_keeps_a_size_dynamic_that_the_example_shrinks_to_1():
    def build():
        return torch.nn.Sequential(torch.nn.Conv2d(3, 3, 4), torch.nn.BatchNorm2d(3))

    original = reference(build, [(torch.rand(2, 3, 4, 4),), (torch.rand(3, 3, 8, 9),)])
    model = original.restored(build)
    assert original.grade(model, "export").verdict == "static"
    assert original.grade(prepare(model, original.inputs[0]), "export").verdict == "ok"
    assert original.grade(model, "export").verdict == "static"


def test_a_guard_admits_the_sizes_at_which_the_trace_was_seen_to_be_right():
    body = "import numpy\nreturn x.mean() + int(numpy.ceil(numpy.array(x.shape[2:]) / 8).sum())"
    model, x = model_of(body), torch.randn(2, 3, 4, 4)
    graph, double = torch.jit.trace(prepare(model, (x,)), x), torch.randn(2, 3, 8, 8)
    torch.testing.assert_close(graph(double), model(double))
    with pytest.raises(torch.jit.Error, match="valid only while"):
        graph(torch.randn(2, 3, 40, 40))


def test_a_traced_size_counts_as_an_int():
    body = "if not all(isinstance(n, int) for n in [x.size(0), *x.shape]):\n    return -x\nreturn x"
    x = torch.randn(2, 3)
    assert torch.jit.trace(prepare(model_of(body), (x,)), x)(x).equal(x)


@pytest.mark.torchscript
@pytest.mark.parametrize("nothing", [None, []])
def test_a_trace_leaves_out_a_last_none(nothing):
    model, x = model_of(f"return x * 2, {nothing}"), torch.randn(2, 3)
    ready = prepare(model, (x,))
    with pytest.warns(UserWarning, match="cannot return None"):
        (y,) = torch.jit.trace(ready, x)(x)
    assert y.equal(x * 2) and ready(x)[1] == nothing
    assert verify(model, ready, (x,), targets="trace").ok


def test_a_capture_leaves_no_name_behind():
    model, x = model_of("return x * len(x.shape) if x.dim() else x"), torch.ones(2, 3)
    names, is_tensor = dict(model.forward.__globals__), torch.is_tensor
    for tracer in TRACERS.values():
        tracer(prepare(model, (x,)), x)
    assert model.forward.__globals__ == names and torch.is_tensor is is_tensor


@pytest.mark.parametrize("name", ["swin", "swinir"])
def test_published_models_go_through_the_stock_tracers(name):
    from spandrel.architectures.SwinIR import SwinIR
    from timm.models.swin_transformer import SwinTransformer

    if name == "swin":
        build = partial(SwinTransformer, patch_size=2, depths=[2, 2], num_heads=[2, 2])
    else:
        build = partial(
            SwinIR, depths=[2], num_heads=[2], upscale=2, upsampler="pixelshuffledirect"
        )
    build = partial(build, img_size=16, embed_dim=8, window_size=4)
    inputs = [(torch.rand(batch, 3, 16, 16),) for batch in (2, 3, 4)]
    original = reference(build, inputs)
    ready = prepare(original.restored(build), inputs[0], check=())
    targets = {"eager", "fx", "trace", "export", "onnx"} - MISSING
    if name == "swinir" and torch.__version__ < "2.14":
        targets.remove("onnx")  # The exporter fails on it.
    for target in sorted(targets):
        assert original.grade(ready, target).verdict == "ok", target


def test_a_rehearsal_takes_a_size_for_an_int_as_the_trace_does():
    body = "n = x.size(0)\nif not isinstance(n, int):\n    raise TypeError\n"
    body += "label = '%d' % n\nreturn x * 2"
    model, x, batch = model_of(body), torch.randn(2, 3), torch.randn(7, 3)
    traced = torch.jit.trace(prepare(model, (x,)), x)
    assert torch.equal(traced(batch), model(batch))
    assert not {"isinstance", "len"} & type(model).forward.__globals__.keys()

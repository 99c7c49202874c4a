"""What cannot stay symbolic takes the value seen, behind a guard."""

from functools import partial

import pytest
import torch
from grading import present, reference
from marks import for_targets
from small_models import model_of
from stock import stock_graph
from torch import fx

from traceready import changes, prepare

pytestmark = pytest.mark.sampled


@for_targets("fx", "trace")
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
def test_a_guard_names_the_line_and_the_batch_stays_dynamic(target, body, refused):
    model, x, batch = model_of(body), torch.randn(2, 3), torch.randn(7, 3)
    ready = prepare(model, (x,))
    graph = stock_graph(target, ready, x)
    if target == "fx":
        graph.graph.eliminate_dead_code()
        graph.recompile()
    torch.testing.assert_close(graph(batch), model(batch))
    refusal = AssertionError if target == "fx" else torch.jit.Error
    with pytest.raises(refusal, match=r"\.py:5: this graph is valid"):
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
    torch.testing.assert_close(ready(x * 100), model(x * 100))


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


def test_a_capture_leaves_no_name_behind():
    model, x = model_of("return x * len(x.shape) if x.dim() else x"), torch.ones(2, 3)
    names, is_tensor = dict(model.forward.__globals__), torch.is_tensor
    for target in present("fx", "trace"):
        stock_graph(target, prepare(model, (x,)), x)
    assert model.forward.__globals__ == names and torch.is_tensor is is_tensor


@pytest.mark.torchscript  # Both packages call torch.jit.script on import.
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
    targets = {"eager", "fx", "trace", "export", "onnx"}
    if name == "swinir" and torch.__version__ < "2.14":
        targets.remove("onnx")  # The exporter fails on it.
    for target in sorted(targets):
        assert original.grade(ready, target).verdict == "ok", target


def test_fx_keeps_a_size_free_where_the_code_can_do_without_its_hash():
    import einops

    class Patches(torch.nn.Module):
        def forward(self, x):
            return einops.rearrange(x, "b (n two) c -> (b two) n c", two=2)

    graph = torch.fx.symbolic_trace(prepare(Patches(), (torch.randn(2, 6, 3),), targets="fx"))
    torch.testing.assert_close(graph(x := torch.randn(5, 10, 3)), Patches()(x))

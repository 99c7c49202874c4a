"""A default fix of published Swin models, graded with stock torch."""

from functools import partial

import pytest
import torch
from grading import TARGETS, reference, verdict
from torch import fx, nn
from torch.fx.passes.shape_prop import ShapeProp
from torchvision.models.feature_extraction import create_feature_extractor

# timm 0.4.12 and spandrel script when they are imported.
pytestmark = [pytest.mark.torchscript, pytest.mark.sampled]

SWIN = {"img_size": 32, "patch_size": 2, "embed_dim": 8, "window_size": 4}
SWIN |= {"depths": [2, 2], "num_heads": [2, 2]}
SWINIR = {"img_size": 16, "embed_dim": 12, "window_size": 4, "depths": [2], "num_heads": [2]}
SWINIR |= {"upscale": 2, "upsampler": "pixelshuffledirect"}


def batches(size):
    generator = torch.Generator().manual_seed(0)
    return [(torch.rand(batch, 3, size, size, generator=generator),) for batch in (2, 3, 4)]


@pytest.mark.parametrize("target", ["eager", *TARGETS])
def test_swin_is_right_at_other_batches(swin_modules, target):
    before, after = (partial(module.SwinTransformer, **SWIN) for module in swin_modules)
    assert verdict(reference(before, batches(32)), after, target) == "ok"


@pytest.mark.parametrize(("target", "fault"), [("fx", "fails"), ("trace", "wrong")])
def test_swin_needs_the_fix(swin_modules, target, fault):
    before = partial(swin_modules[0].SwinTransformer, **SWIN)
    even = [batches(32)[0], batches(32)[2]]
    assert verdict(reference(before, even), before, target) in (fault, "static")


def test_two_blocks_go_through_shape_propagation(swin_modules):
    def blocks(module):
        torch.manual_seed(0)
        block = partial(module.SwinTransformerBlock, 192, (32, 32), num_heads=6, window_size=16)
        return nn.Sequential(block(shift_size=0), block(shift_size=8)).eval()

    original, fixed = map(blocks, swin_modules)
    graph, x = fx.symbolic_trace(fixed), torch.randn(3, 1024, 192)
    torch.testing.assert_close(ShapeProp(graph).propagate(x), original(x))
    assert list(graph.graph.nodes)[-1].meta["tensor_meta"].shape == x.shape


def test_torchvision_extracts_features(swin_modules):
    original, fixed = (module.SwinTransformer(**SWIN).eval() for module in swin_modules)
    fixed.load_state_dict(original.state_dict(), strict=True)
    (x,) = batches(32)[1]
    features = create_feature_extractor(fixed, {"layers.0": "early", "head": "logits"})(x)
    assert features["early"].shape == (3, 64, 16)
    torch.testing.assert_close(features["logits"], original(x))


@pytest.mark.parametrize("target", ["eager", "trace", "export", "onnx"])
def test_swinir_is_right_at_other_batches(swinir_modules, target):
    if target == "onnx" and torch.__version__ < "2.14":
        pytest.skip("this torch's ONNX exporter fails on SwinIR, fixed or not")
    before, after = (partial(module.SwinIR, **SWINIR) for module in swinir_modules)
    assert verdict(reference(before, batches(16)), after, target) == "ok"

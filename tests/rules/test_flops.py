"""torch-flops, a profiler that is built on FX, can count the work of Swin blocks after a fix."""

import pytest
import torch
from torch import nn
from torch.utils.flop_counter import FlopCounterMode
from torch_flops import TorchFLOPsByFX

pytestmark = pytest.mark.torchscript  # timm 0.4.12 scripts when it is imported.

DIM, SIDE, HEADS, WINDOW = 24, 8, 3, 4


def blocks(module):
    """A block with plain windows, and one with shifted windows."""
    torch.manual_seed(0)
    made = (module.SwinTransformerBlock(DIM, (SIDE, SIDE), HEADS, WINDOW, by) for by in (0, 2))
    return nn.Sequential(*made).eval()


def test_the_original_cannot_be_profiled(swin_modules):
    with pytest.raises(torch.fx.proxy.TraceError, match="control flow"):
        TorchFLOPsByFX(blocks(swin_modules[0]))


@torch.no_grad()
def test_the_fixed_blocks_have_the_count_of_torchs_own_counter(swin_modules, device, monkeypatch):
    if device == "cpu":
        monkeypatch.setattr(torch.cuda, "max_memory_allocated", lambda device: 0)
        monkeypatch.setattr(torch.cuda, "reset_peak_memory_stats", lambda device: None)
    original, fixed = (blocks(module).to(device) for module in swin_modules)
    profiler = TorchFLOPsByFX(fixed)
    graph = profiler.graph_model
    linear = {name for name, layer in graph.named_modules() if isinstance(layer, nn.Linear)}
    layers = [node for node in graph.graph.nodes if node.target in linear]
    products = [node for node in graph.graph.nodes if node.name.startswith("matmul")]
    for batch in (1, 3):
        x = torch.randn(batch, SIDE * SIDE, DIM, device=device)
        profiler.propagate(x)
        with FlopCounterMode(display=False) as counter:
            expected = original(x)
        torch.testing.assert_close(graph(x), expected)
        # torch counts only matrix products, with n additions for a sum of n terms and no bias.
        # torch-flops counts n - 1, and one more for a bias.
        counted = sum(node.meta["flops"] for node in (*layers, *products))
        sums = sum(node.meta["tensor_meta"].shape.numel() for node in products)
        assert counted + sums == counter.get_total_flops() > 0
        assert profiler.print_total_flops(show=False) > counted
        assert (profiler.print_max_memory(show=False) > 0) == (device == "cuda")

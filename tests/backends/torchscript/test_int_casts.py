import pytest
import torch
from stock import reloaded
from torch import nn

from traceready import passes
from traceready.passes import PassError, Pipeline

pytestmark = pytest.mark.torchscript


class Partition(nn.Module):
    def forward(self, x):
        (B, H, W, C), w = x.shape, 7
        x = x.view(B, H // w, w, W // w, w, C)
        return x.permute(0, 1, 3, 2, 4, 5).contiguous().view(-1, w, w, C)


def test_the_window_partition_has_none_stays_dynamic_and_survives_saving():
    x = torch.randn(2, 14, 14, 5)
    traced = torch.jit.trace(Partition(), x)
    before = len(passes.int_casts(traced))
    result = Pipeline([passes.RemoveIntCasts(strict=True)], (x,))(traced)
    assert result.modified
    assert len(passes.int_casts(traced)) == before >= 4
    clean = reloaded(result.graph_module)
    assert "aten::Int" not in str(clean.inlined_graph)
    other = torch.randn(3, 21, 7, 2)
    assert torch.equal(clean(other), Partition()(other))


def in_place(a, b):
    a += b
    a //= 2
    return a


@pytest.mark.parametrize(
    "size",
    [
        lambda a, b: a * b + 3 - b,
        lambda a, b: (4 - a % 4) % 4 + 1,
        lambda a, b: -(-a // b),
        lambda a, b: abs(a - b) + a**2,
        lambda a, b: torch.div(a - 20, b, rounding_mode="trunc") + 30,
        lambda a, b: torch.div(a - 20, b, rounding_mode="floor") + 30,
        in_place,
    ],
)
def test_each_kind_of_arithmetic(size):
    class Sizes(nn.Module):
        def forward(self, x):
            return x, x.shape[0], x.shape[1]

    class Fill(nn.Module):
        def __init__(self):
            super().__init__()
            self.sizes = Sizes()

        def forward(self, x):
            x, a, b = self.sizes(x)
            return x.new_ones(size(a, b))

    clean = passes.RemoveIntCasts(strict=True)(
        torch.jit.trace(Fill(), torch.ones(6, 3))
    ).graph_module
    for shape in [(6, 3), (7, 4), (2, 9), (25, 2), (20, 3)]:
        assert clean(torch.ones(shape)).shape == Fill()(torch.ones(shape)).shape


def test_a_cast_of_contents_stays_and_is_reported_with_its_line():
    class Longest(nn.Module):
        def forward(self, lengths):
            return torch.ones(lengths.shape[0] * 2, lengths.max())

    traced = torch.jit.trace(Longest(), torch.tensor([2, 3]))
    clean = passes.RemoveIntCasts()(traced).graph_module
    [location] = passes.int_casts(clean)
    assert location.code == "return torch.ones(lengths.shape[0] * 2, lengths.max())"
    assert clean(torch.tensor([1, 5, 2])).shape == (6, 5)
    with pytest.raises(PassError, match=r"(?s)1 aten::Int nodes remain.*test_int_casts.py"):
        passes.RemoveIntCasts(strict=True)(traced)


def test_it_needs_torchscript():
    with pytest.raises(PassError, match="needs a ScriptModule, got Partition"):
        passes.RemoveIntCasts()(Partition())

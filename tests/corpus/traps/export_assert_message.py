"""An assert with an f-string message under dynamic export."""
# expect: shape-assert safe

import torch
from torch import nn


class M(nn.Module):
    def forward(self, x):
        b, t = x.size()
        assert t <= 64, f"too long: {t}"
        return x * 2


def observe():
    d = torch.export.Dim("t", max=64)
    return [
        torch.export.export(M(), (torch.ones(2, 5),), dynamic_shapes=({1: d},), strict=s).module()(
            torch.ones(2, 9)
        )
        for s in (False, True)
    ]

"""`getattr` must not find the new buffer."""
# expect: tensor-constant safe

import torch
from torch import nn


class M(nn.Module):
    def forward(self, x):
        return x * torch.tensor([0.5, 1.0, 2.0]) * getattr(self, "scale", 1.0)


def observe():
    return M()(torch.randn(2, 3))

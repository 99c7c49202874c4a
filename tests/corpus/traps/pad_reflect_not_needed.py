"""Reflection refuses this rank, but the input needs no padding."""
# expect: conditional-pad unsafe

import torch
import torch.nn.functional as F
from torch import nn


class M(nn.Module):
    def __init__(self):
        super().__init__()

    def forward(self, x):
        n = x.shape[-1]
        if n % 4 != 0:
            x = F.pad(x, (0, 4 - n % 4), mode="reflect")
        return x * 2


def observe():
    return M()(torch.randn(8))

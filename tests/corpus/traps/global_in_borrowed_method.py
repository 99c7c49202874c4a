"""The class that borrows `forward` would not get the constant."""
# expect: global-constant unsafe

import torch
from torch import nn

GAIN = 2.0


class M(nn.Module):
    def forward(self, x):
        return x * GAIN


class Other(nn.Module):
    forward = M.forward


def observe():
    return Other()(torch.randn(2, 3))

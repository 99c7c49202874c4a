"""The class that borrows `forward` would not get the buffer."""
# expect: tensor-constant unsafe

import torch
from torch import nn


class M(nn.Module):
    def forward(self, x):
        return x + torch.tensor([0.5, 1.0, 2.0])


class Other(nn.Module):
    forward = M.forward


def observe():
    return Other()(torch.randn(2, 3))

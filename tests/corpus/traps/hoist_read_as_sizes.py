"""Export reads a count from a constant, but not from a buffer."""
# expect: tensor-constant unsafe

import torch
from torch import nn


class M(nn.Module):
    def __init__(self):
        super().__init__()
        self.unused = 0

    def forward(self, x):
        steps = torch.tensor([3])
        return sum(x * step for step in range(int(steps)))


def observe():
    x = torch.ones(2, 4)
    return torch.export.export(M(), (x,)).module()(x)

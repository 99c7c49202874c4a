"""Export reads the sizes in a constant, but not those in a buffer."""
# expect: tensor-constant unsafe

import torch
from torch import nn


class M(nn.Module):
    def __init__(self):
        super().__init__()
        self.unused = 0

    def forward(self, x):
        a, b = x.split(torch.tensor([1, 3]).tolist(), 1)
        return torch.cat([b, a], 1)


def observe():
    x = torch.ones(2, 4)
    return torch.export.export(M(), (x,)).module()(x)

"""Export reads the sizes in a constant, but not those in a buffer."""
# expect: tensor-constant unsafe

import torch
from torch import nn


class M(nn.Module):
    def __init__(self):
        super().__init__()
        self.unused = 0

    def forward(self, x):
        steps = torch.tensor([1, 3]).tolist()
        return sum(x * step for step in range(steps[1]))


def observe():
    x = torch.ones(2, 4)
    return torch.export.export(M(), (x,)).module()(x)

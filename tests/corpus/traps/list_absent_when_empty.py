"""A loop of no steps never reads its list, which is None."""
# expect: module-list-index report

import torch
from torch import nn


class M(nn.Module):
    def __init__(self, n=2):
        super().__init__()
        self.n = n
        self.ls = nn.ModuleList([nn.ReLU() for _ in range(n)]) if n else None

    def forward(self, x):
        for i in range(self.n):
            x = self.ls[i](x)
        return x


def observe():
    return M(0)(torch.randn(2, 3, 4, 4))

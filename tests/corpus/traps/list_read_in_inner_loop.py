"""An inner loop of no steps never reads its empty list."""
# expect: module-list-index report

import torch
from torch import nn


class M(nn.Module):
    def __init__(self):
        super().__init__()
        self.extra = 0
        self.a = nn.ModuleList([nn.ReLU(), nn.Tanh()])
        self.b = nn.ModuleList([nn.ReLU() for _ in range(2 * self.extra)])

    def forward(self, x):
        for i in range(2):
            x = self.a[i](x)
            for _ in range(self.extra):
                x = self.b[i](x)
        return x


def observe():
    return M()(torch.randn(2, 3, 4, 4))

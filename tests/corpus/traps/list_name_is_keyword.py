"""The singular of a list's name is a keyword."""
# expect: module-list-index safe

import torch
from torch import nn


class M(nn.Module):
    def __init__(self):
        super().__init__()
        self.lambdas = nn.ModuleList([nn.ReLU(), nn.Tanh()])

    def forward(self, x):
        for i in range(2):
            x = self.lambdas[i](x)
        return x


def observe():
    return M()(torch.randn(2, 3, 4, 4))

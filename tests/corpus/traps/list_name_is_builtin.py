"""The singular of a list's name is a builtin that the loop needs."""
# expect: module-list-index safe

import torch
from torch import nn


class M(nn.Module):
    def __init__(self):
        super().__init__()
        self.lens = nn.ModuleList([nn.ReLU(), nn.Tanh()])

    def forward(self, x):
        for i in range(2):
            x = self.lens[i](x)
        return x


def observe():
    return M()(torch.randn(2, 3, 4, 4))

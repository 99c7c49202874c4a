"""The loop catches the IndexError of a short list."""
# expect: module-list-index report

import torch
from torch import nn


class M(nn.Module):
    def __init__(self):
        super().__init__()
        self.a = nn.ModuleList([nn.ReLU(), nn.Tanh()])

    def forward(self, x):
        for i in range(3):
            try:
                x = self.a[i](x)
            except IndexError:
                x = x + 1
        return x


def observe():
    return M()(torch.randn(2, 3, 4, 4))

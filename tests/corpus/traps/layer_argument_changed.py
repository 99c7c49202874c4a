"""A layer keeps a copy of a list that changes afterwards."""
# expect: layer-in-forward report

import torch
from torch import nn


class M(nn.Module):
    def __init__(self):
        super().__init__()

    def forward(self, x):
        size = [2, 2]
        pool = nn.AdaptiveAvgPool2d(tuple(size))
        size[0] = 1
        return pool(x)


def observe():
    return M()(torch.randn(2, 3, 4, 4))

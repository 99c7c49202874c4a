"""Data that is too large for half becomes infinite, without raising."""
# expect: tensor-constant report

import torch
from torch import nn


class M(nn.Module):
    def __init__(self):
        super().__init__()

    def forward(self, x):
        return x + x.new_tensor([-1e9, -1e9])


def observe():
    return M()(torch.randn(2).half())

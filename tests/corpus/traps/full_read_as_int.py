"""Export can read a number from a constant tensor, but not from `full`."""
# expect: tensor-constant report

import torch
import torch.nn.functional as F
from torch import nn


class M(nn.Module):
    def __init__(self):
        super().__init__()
        self.k = 4.0

    def forward(self, x):
        k = int(torch.tensor(self.k).sqrt())
        return F.avg_pool2d(x, k)


def observe():
    args = (torch.randn(2, 3, 4, 4),)
    return torch.export.export(M(), args).module()(*args)

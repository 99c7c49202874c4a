"""The base's `forward` is replaced after the classes are defined."""
# expect: super-forward report

import torch
from torch import nn


class B(nn.Module):
    def forward(self, x):
        return x + 1


class M(B):
    def forward(self, x):
        return super().forward(x) * 2


def observe():
    B.forward = lambda self, x: x + 5
    return M()(torch.ones(2))

"""A padding with a tuple default is given an int."""
# expect: layer-in-forward report

import torch
from torch import nn


class M(nn.Module):
    def __init__(self, p=(1, 1, 1, 1)):
        super().__init__()
        self.p = p

    def forward(self, x):
        return nn.ReflectionPad2d(self.p)(x)


def observe():
    config = {"p": 2}
    return M(**config)(torch.randn(1, 1, 4, 4))

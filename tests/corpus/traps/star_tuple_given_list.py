"""A setting annotated as a tuple is given a list, as YAML gives."""
# expect: starred-sizes report

import torch
from torch import nn


class M(nn.Module):
    def __init__(self, shape: tuple):
        super().__init__()
        self.shape = shape

    def forward(self, x):
        return x.view(*x.shape[:1], *self.shape)


def observe():
    return M([3, 16])(torch.randn(2, 3, 4, 4))

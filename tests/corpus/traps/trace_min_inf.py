"""min(T, max_len) with no limit, given as infinity, still traces."""
# expect: min-max-of-sizes safe

import math

import torch
from torch import nn


class M(nn.Module):
    def __init__(self, max_len=math.inf):
        super().__init__()
        self.max_len = max_len

    def forward(self, x):
        return x[:, : min(x.size(1), self.max_len)]


def traced(model, x):
    return torch.jit.trace(model, (x,), check_trace=False)(x)


def observe():
    return traced(M(), torch.randn(2, 5))

"""A size is the key of a dict."""
# expect: shape-int-cast unsafe

import math

import torch
from torch import nn


class M(nn.Module):
    def __init__(self):
        super().__init__()
        self.bias = {2: 1.0, 3: 2.0}

    def forward(self, x):
        r = int(math.sqrt(x.shape[1]))
        return x * self.bias[r]


def observe():
    args = (torch.ones(2, 4),)
    return torch.jit.trace(M(), args, check_trace=False)(*args)

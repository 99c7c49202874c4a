"""A helper returns a size, which is the key of a dict."""
# expect: shape-int-cast unsafe

import torch
from torch import nn


def side(x):
    return int(x.size(-1))


class M(nn.Module):
    def __init__(self):
        super().__init__()
        self.scale = {4: 2.0}

    def forward(self, x):
        return x * self.scale[side(x)]


def observe():
    args = (torch.randn(2, 3, 4, 4),)
    return torch.jit.trace(M(), args, check_trace=False)(*args)

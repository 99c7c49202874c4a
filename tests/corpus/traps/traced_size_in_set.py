"""A traced size is never found in a set."""
# expect: shape-int-cast unsafe

import math

import torch
from torch import nn


class M(nn.Module):
    def __init__(self, at=(2, 4)):
        super().__init__()
        self.attn_at = set(at)

    def forward(self, x):
        r = int(math.sqrt(x.shape[1]))
        if r in self.attn_at:
            x = x * 2
        return x + 1


def observe():
    args = (torch.ones(2, 4),)
    return torch.jit.trace(M(), args, check_trace=False)(*args)

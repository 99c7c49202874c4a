"""`+=` on one element of a list leaves the other alone."""
# expect: shape-int-cast unsafe

import torch
from torch import nn


class M(nn.Module):
    def __init__(self):
        super().__init__()

    def forward(self, x):
        n = int(x.shape[1])
        size = [n, n]
        size[0] += 1
        return x.new_ones(size)


def observe():
    args = (torch.randn(2, 3, 4, 4),)
    return torch.jit.trace(M(), args, check_trace=False)(*args)

"""`+=` changes a traced size in place, also where it was stored."""
# expect: shape-int-cast unsafe

import torch
from torch import nn


class M(nn.Module):
    def __init__(self):
        super().__init__()

    def forward(self, x):
        n = int(x.shape[1])
        start = 0
        ends = []
        for _ in range(2):
            start += n
            ends.append(start)
        return x.flatten()[ends[0] : ends[1]]


def observe():
    args = (torch.randn(2, 3, 4, 4),)
    return torch.jit.trace(M(), args, check_trace=False)(*args)

"""A number made from a size is rounded to digits."""
# expect: shape-int-cast unsafe

import torch
from torch import nn


class M(nn.Module):
    def __init__(self):
        super().__init__()

    def forward(self, x):
        n = int(x.shape[1] / 2)
        return torch.stack([x] * n).sum(0) + round(n / 3, 1)


def observe():
    args = (torch.randn(2, 3, 4, 4),)
    return torch.jit.trace(M(), args, check_trace=False)(*args)

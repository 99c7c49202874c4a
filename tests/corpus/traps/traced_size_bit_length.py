"""A size is asked for a method of int."""
# expect: shape-int-cast unsafe

import torch
from torch import nn


class M(nn.Module):
    def __init__(self):
        super().__init__()

    def forward(self, x):
        n = int(x.shape[-1])
        return torch.fft.rfft(x, 1 << n.bit_length()).real


def observe():
    args = (torch.randn(2, 3, 4, 4),)
    return torch.jit.trace(M(), args, check_trace=False)(*args)

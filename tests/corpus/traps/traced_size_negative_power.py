"""A size is raised to a negative whole power."""
# expect: shape-int-cast unsafe

import torch
from torch import nn


class M(nn.Module):
    def __init__(self):
        super().__init__()

    def forward(self, x):
        return x * 2 ** -int(x.shape[1]) * int(x.shape[1]) ** -1


def observe():
    args = (torch.randn(2, 3, 4, 4),)
    return torch.jit.trace(M(), args, check_trace=False)(*args)

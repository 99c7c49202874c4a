"""`F.unfold` takes an int kernel, but not a traced one."""
# expect: shape-int-cast unsafe

import torch
import torch.nn.functional as F
from torch import nn


class M(nn.Module):
    def __init__(self):
        super().__init__()

    def forward(self, x):
        k = int(x.shape[2] / 2)
        return F.unfold(x, k)


def observe():
    args = (torch.randn(2, 3, 4, 4),)
    return torch.jit.trace(M(), args, check_trace=False)(*args)

"""A trace cannot give an adaptive pool one traced size."""
# expect: shape-int-cast unsafe

import torch
import torch.nn.functional as F
from torch import nn


class M(nn.Module):
    def forward(self, x):
        return F.adaptive_avg_pool2d(x, int(x.shape[3] / 2))


def observe():
    x = torch.ones(1, 1, 4, 4)
    return torch.jit.trace(M(), x)(x)

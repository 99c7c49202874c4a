"""A layer keeps the size that the input had before the loop."""
# expect: layer-in-forward report

import torch
import torch.nn.functional as F
from torch import nn


class M(nn.Module):
    def __init__(self):
        super().__init__()

    def forward(self, x):
        up = nn.Upsample(size=x.shape[2:])
        outs = []
        for _ in range(2):
            outs.append(up(x))
            x = F.avg_pool2d(x, 2)
        return outs


def observe():
    return M()(torch.randn(2, 3, 4, 4))

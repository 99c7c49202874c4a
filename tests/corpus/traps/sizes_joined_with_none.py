"""A `torch.Size` cannot hold None."""
# expect: starred-sizes report

import torch
import torch.nn.functional as F
from torch import nn


class M(nn.Module):
    def __init__(self):
        super().__init__()

    def forward(self, x):
        return F.adaptive_avg_pool2d(x, (*x.shape[2:3], None))


def observe():
    return M()(torch.randn(2, 3, 4, 4))

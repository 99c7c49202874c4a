"""map over a tuple with a local function that reads one of the targets."""
# expect: traced-iteration safe

import torch
import torch.nn.functional as F
from torch import nn


class M(nn.Module):
    def forward(self, x):
        low, mid = F.avg_pool2d(x, 4), F.avg_pool2d(x, 2)

        def up(t):
            return F.interpolate(t, size=x.shape[-2:])

        x, y = map(up, (low, mid))
        return x + y


def observe():
    return M()(torch.randn(1, 2, 8, 8))

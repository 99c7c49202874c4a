"""A closure turns a size into a float, so its cast is needed."""
# expect: shape-int-cast none
# found with: nonlocal rows -> rows = 2

import torch
from torch import nn


class M(nn.Module):
    def forward(self, x):
        rows = x.shape[0]

        def halve():
            nonlocal rows
            rows /= 2

        halve()
        return x.reshape(int(rows), -1)


def observe():
    return M()(torch.ones(4, 2))

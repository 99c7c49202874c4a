"""A ratio has an int default, and a caller out of sight passes a float."""
# expect: shape-int-cast safe

import torch
from torch import nn


def shrink(x, r=2, c=0):
    return x[:, : int(x.size(1) * r)]


class M(nn.Module):
    def __init__(self):
        super().__init__()

    def forward(self, x):
        return shrink(x, 2)


def observe():
    from functools import partial

    return partial(shrink, r=0.5)(torch.ones(2, 4))

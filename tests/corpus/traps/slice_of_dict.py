"""An argument of forward is a dict with pairs for keys."""
# expect: slice-assignment none
# found with: cache[0, 1] = -> cache[:, 1] =

import torch
from torch import nn


class M(nn.Module):
    def __init__(self):
        super().__init__()

    def forward(self, x, cache):
        cache[0, 1] = x * 2
        return cache[0, 1]


def observe():
    return M()(torch.ones(2), {})

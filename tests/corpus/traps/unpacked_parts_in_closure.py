"""The function that is mapped reads one of the names that receive its results."""
# expect: traced-iteration unsafe
# the assumption holds here

import torch
from torch import nn


class M(nn.Module):
    def forward(self, x):
        q = x.sum()

        def scaled(part):
            return part * q

        q, k = map(scaled, x.chunk(2, 1))
        return q + k


def observe():
    return M()(torch.randn(2, 4))

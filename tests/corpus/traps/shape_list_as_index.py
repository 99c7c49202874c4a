"""A list of sizes used as an index."""
# expect: size-list report

import torch
from torch import nn


class M(nn.Module):
    def __init__(self):
        super().__init__()
        self.size_embedding = nn.Parameter(torch.randn(16, 16))

    def forward(self, x):
        hw = list(x.shape[2:])
        return x.mean((1, 2, 3))[:, None] + self.size_embedding[hw].sum(0)


def observe():
    return M()(torch.randn(2, 3, 4, 5)).detach()

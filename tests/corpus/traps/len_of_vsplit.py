"""`vsplit` gives a tuple."""
# expect: len-of-tensor none
# found with: vsplit(2) -> flip(2)

import torch
from torch import nn


class M(nn.Module):
    def __init__(self):
        super().__init__()

    def forward(self, x):
        parts = x.relu().vsplit(2)
        return torch.cat(parts) / len(parts)


def observe():
    return M()(torch.randn(2, 3, 4, 4))

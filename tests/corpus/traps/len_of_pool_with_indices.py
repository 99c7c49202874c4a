"""A pool that returns indices gives a tuple."""
# expect: len-of-tensor none
# found with: 2, return_indices=True -> 2

import torch
from torch import nn


class M(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.MaxPool2d(2, return_indices=True)

    def forward(self, x):
        feats = self.body(x)
        return feats[0] / len(feats)


def observe():
    return M()(torch.randn(2, 3, 4, 4))

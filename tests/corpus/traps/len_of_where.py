"""`torch.where` with one argument gives a tuple."""
# expect: len-of-tensor none
# found with: where(x > 0) -> where(x > 0, x, 0)

import torch
from torch import nn


class M(nn.Module):
    def __init__(self):
        super().__init__()

    def forward(self, x):
        idx = torch.where(x > 0)
        return x * len(idx)


def observe():
    return M()(torch.randn(2, 3, 4, 4))

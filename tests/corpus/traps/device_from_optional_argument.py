"""An argument without a default may still be None."""
# expect: factory-device unsafe
# the assumption holds here

import torch
from torch import nn


class M(nn.Module):
    def __init__(self):
        super().__init__()

    def forward(self, x, mask):
        if mask is not None:
            x = x * mask.float()
        return x + torch.arange(4)


def observe():
    return M()(torch.ones(4), None)

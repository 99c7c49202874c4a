"""A `torch.Size` cannot hold a float."""
# expect: size-list report

import torch
from torch import nn


class M(nn.Module):
    def __init__(self):
        super().__init__()

    def forward(self, x):
        return torch.tensor(list(x.shape[2:]) + [0.5])


def observe():
    return M()(torch.randn(2, 3, 4, 4))

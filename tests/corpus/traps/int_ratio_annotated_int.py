"""A ratio annotated as an int is given a float."""
# expect: shape-int-cast safe

import torch
from torch import nn


class M(nn.Module):
    def __init__(self, expand: int = 2):
        super().__init__()
        self.expand = expand

    def forward(self, x):
        return x[:, : int(x.shape[1] * self.expand)]


def observe():
    config = {"expand": 0.5}
    return M(**config)(torch.ones(2, 4))

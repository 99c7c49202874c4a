"""A global has the name of a setting that is copied onto the module."""
# expect: global-constant report

import torch
from torch import nn

hidden = 2


class M(nn.Module):
    def __init__(self, **cfg):
        super().__init__()
        self.__dict__.update(cfg)

    def forward(self, x):
        return x / hidden


def observe():
    return M(hidden=8)(torch.randn(2, 3, 4, 4))

"""An optional layer with a name-mangled attribute, as in some YOLO ports."""
# expect: absent-layer report

import torch
from torch import nn


class M(nn.Module):
    def __init__(self, norm="bn"):
        super().__init__()
        self.norm = norm
        if norm:
            self.__norm = nn.BatchNorm1d(3)

    def forward(self, x):
        if self.norm:
            x = self.__norm(x)
        return x


def observe():
    return M()(torch.randn(4, 3)).detach()

"""The base constructor runs the method that builds the constant."""
# expect: tensor-constant unsafe

import torch
from torch import nn


class Base(nn.Module):
    def __init__(self):
        super().__init__()
        self.width = self.features(torch.zeros(1, 4)).shape[1]


class M(Base):
    def __init__(self):
        super().__init__()

    def features(self, x):
        return x * torch.tensor([1.0, 2.0, 3.0, 4.0])

    def forward(self, x):
        return self.features(x)


def observe():
    return M()(torch.randn(2, 3, 4, 4))

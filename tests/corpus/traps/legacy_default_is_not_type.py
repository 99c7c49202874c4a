"""An int default does not make every argument a size."""
# expect: legacy-constructor report

import torch
from torch import nn


class M(nn.Module):
    def __init__(self):
        super().__init__()

    def forward(self, x, scale=3):
        return x * torch.Tensor(scale).fill_(1).sum()


def observe():
    return M()(torch.ones(2), scale=[1.0, 2.0])

"""A constant tensor that decides a branch, under export."""
# expect: tensor-constant report

import torch
from torch import nn


class M(nn.Module):
    def __init__(self):
        super().__init__()
        self.alpha = 0.5

    def forward(self, x):
        alpha = torch.tensor(self.alpha)
        if alpha > 0:
            x = x * alpha
        return x


def exported(model, x):
    return torch.export.export(model, (x,)).module()(x)


def observe():
    return exported(M(), torch.ones(2))

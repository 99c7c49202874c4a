"""A helper changes the `.data` that it is given."""
# expect: data-attribute unsafe

import torch
import torch.nn.functional as F
from torch import nn


def clip(t):
    t.clamp_(-1, 1)


class M(nn.Module):
    def __init__(self):
        super().__init__()
        self.w = nn.Parameter(torch.randn(2, 2))

    def forward(self, x):
        out = F.linear(x, self.w)
        clip(self.w.data)
        return out


def observe():
    x = torch.ones(1, 2, requires_grad=True)
    M()(x).sum().backward()
    return x.grad

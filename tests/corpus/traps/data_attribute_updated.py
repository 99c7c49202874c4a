"""A parameter is read through `.data`, and then updated in place."""
# expect: data-attribute unsafe

import torch
from torch import nn


class M(nn.Module):
    def __init__(self):
        super().__init__()
        self.w = nn.Parameter(torch.randn(2), requires_grad=False)

    def forward(self, x):
        y = x * self.w.data
        with torch.no_grad():
            self.w.mul_(0.9)
        return y


def observe():
    x = torch.ones(2, requires_grad=True)
    M()(x).sum().backward()
    return x.grad

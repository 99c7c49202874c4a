"""The caller refills its input before `backward`."""
# expect: data-attribute unsafe

import torch
from torch import nn


class M(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.ones(2))

    def forward(self, x):
        return x.sum(0).detach() + x.data * self.weight


def observe():
    model, x = M(), torch.ones(2, 2)
    y = model(x)
    x.zero_()
    y.sum().backward()
    return model.weight.grad

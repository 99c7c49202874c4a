"""TorchScript assigns the result of `.item()` to a slice."""
# expect: slice-assignment safe

import torch
from torch import nn


class M(nn.Module):
    def __init__(self):
        super().__init__()

    def forward(self, x):
        y = x.clone()
        y[:, 0] = x.max().item()
        return y


def observe():
    args = (torch.randn(2, 3, 4, 4),)
    return torch.jit.script(M())(*args)

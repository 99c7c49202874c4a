"""TorchScript assigns a bool setting to a slice."""
# expect: slice-assignment safe

import torch
from torch import nn


class M(nn.Module):
    def __init__(self, flag):
        super().__init__()
        self.flag = flag

    def forward(self, x):
        y = x.clone()
        y[:, 0] = self.flag
        return y


def observe():
    args = (torch.randn(2, 3, 4, 4),)
    return torch.jit.script(M(flag=True))(*args)

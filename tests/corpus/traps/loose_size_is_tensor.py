"""TorchScript takes a 0-dim tensor as a loose size, but not in a tuple."""
# expect: loose-sizes none
# found with: lengths.max() -> lengths.size(0)

import torch
from torch import nn


class M(nn.Module):
    def __init__(self):
        super().__init__()

    def forward(self, x, lengths):
        y = x.clone()
        n = lengths.max()
        pad = torch.zeros(n, 2)
        y[n] = 0
        return y, pad


def observe():
    args = (torch.ones(4, 2), torch.tensor([1, 2]))
    return torch.jit.script(M())(*args)

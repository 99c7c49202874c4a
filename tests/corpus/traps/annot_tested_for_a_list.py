"""The argument is a list for the caller in sight, and a tensor under TorchScript."""
# expect: argument-annotation none
# found with: isinstance(x, list) -> len(x) > 1

import torch
from torch import nn


class M(nn.Module):
    def forward(self, x):
        if isinstance(x, list):
            x = torch.cat(x)
        return x * 2


def observe():
    return torch.jit.script(M())(torch.ones(2))


class Holder(nn.Module):
    def __init__(self):
        super().__init__()
        self.inner = M()

    def forward(self, y):
        return self.inner([y.relu(), y.tanh()])

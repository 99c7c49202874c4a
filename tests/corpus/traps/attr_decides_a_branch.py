"""Export reads a plain tensor attribute in a test, but not a buffer."""
# expect: tensor-attribute unsafe
# the assumption holds here

import torch
from torch import nn


class M(nn.Module):
    def __init__(self):
        super().__init__()
        self.gate = torch.ones(2)

    def forward(self, x):
        return x * 2 if self.gate.sum() > 0 else x


def observe():
    x = torch.ones(2)
    return M()(x)

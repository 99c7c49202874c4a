"""Rounds a code to integers while letting gradients pass straight through."""

import torch
import torch.nn as nn


class Quantiser(nn.Module):
    def __init__(self):
        super().__init__()
        self.encode = nn.Linear(8, 4)
        self.decode = nn.Linear(4, 8)

    def forward(self, x):
        code = 4 * self.encode(x)
        code.data = code.data.round()
        return self.decode(code)


def build():
    return Quantiser()


def inputs():
    return [(torch.randn(2, 8),), (torch.randn(5, 8),)]

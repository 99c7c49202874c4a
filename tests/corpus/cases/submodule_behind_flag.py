"""Residual block with an optional gate that is switched off."""

import torch
import torch.nn as nn


class Block(nn.Module):
    def __init__(self, gated=False):
        super().__init__()
        self.gated = gated
        self.fc = nn.Linear(8, 8)
        if gated:
            self.gate = nn.Linear(8, 8)

    def forward(self, x):
        y = self.fc(x)
        if self.gated:
            y = y * self.gate(x).sigmoid()
        return x + y


def build():
    return Block()


def inputs():
    return [(torch.randn(2, 8),), (torch.randn(5, 8),)]

"""Adds a fixed sinusoidal position table to a sequence."""

import torch
import torch.nn as nn


class Positions(nn.Module):
    def __init__(self, dim=8, longest=32):
        super().__init__()
        angle = torch.outer(torch.arange(float(longest)), torch.logspace(0, -2, dim))
        self.register_buffer("table", angle.sin())

    def forward(self, seq):
        return seq + self.table[: seq.size(1)]


def build():
    return Positions()


def inputs():
    return [(torch.randn(2, 5, 8),), (torch.randn(3, 9, 8),), (torch.randn(4, 3, 8),)]

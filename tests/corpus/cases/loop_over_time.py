"""Leaky integrator run step by step over a projected sequence."""

import torch
import torch.nn as nn


def integrate(drive):
    level = torch.zeros_like(drive[:, 0])
    for t in range(drive.size(1)):
        level = torch.tanh(0.9 * level + drive[:, t])
    return level


class Integrator(nn.Module):
    def __init__(self):
        super().__init__()
        self.proj = nn.Linear(8, 4)

    def forward(self, seq):
        return integrate(self.proj(seq))


def build():
    return Integrator()


def inputs():
    return [(torch.randn(2, 5, 8),), (torch.randn(3, 9, 8),), (torch.randn(4, 3, 8),)]

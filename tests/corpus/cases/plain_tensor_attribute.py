"""Standardises features with fixed statistics before a linear layer."""

import torch
import torch.nn as nn


class Standardise(nn.Module):
    def __init__(self, dim=8):
        super().__init__()
        self.centre = torch.linspace(-1, 1, dim)
        self.spread = torch.linspace(0.5, 2, dim)
        self.fc = nn.Linear(dim, 4)

    def forward(self, frames):
        return self.fc((frames - self.centre) / self.spread)


def build():
    return Standardise()


def inputs():
    return [(torch.randn(2, 5, 8),), (torch.randn(3, 9, 8),), (torch.randn(4, 3, 8),)]

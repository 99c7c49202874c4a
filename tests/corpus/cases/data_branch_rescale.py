"""Residual layer that squashes its activations when any of them gets large."""

import torch
import torch.nn as nn


class SafeResidual(nn.Module):
    def __init__(self, dim=8, limit=50.0):
        super().__init__()
        self.limit = limit
        self.fc = nn.Linear(dim, dim)

    def forward(self, x):
        y = x + self.fc(x)
        if (y.abs() > self.limit).any():
            y = y.clamp(-self.limit / 2, self.limit / 2)
        return y


def build():
    return SafeResidual()


def inputs():
    return [(torch.randn(2, 5, 8),), (100 * torch.randn(3, 7, 8),)]

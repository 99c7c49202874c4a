"""Gaussian policy head with a clipped log standard deviation."""

import torch
import torch.nn as nn

LOG_STD_LOW = -4.0
LOG_STD_HIGH = 0.25


class Policy(nn.Module):
    def __init__(self):
        super().__init__()
        self.head = nn.Linear(8, 4)

    def forward(self, obs):
        mean, log_std = self.head(obs).chunk(2, -1)
        return mean, log_std.clamp(LOG_STD_LOW, LOG_STD_HIGH).exp()


def build():
    return Policy()


def inputs():
    return [(torch.randn(2, 8),), (torch.randn(5, 8),)]

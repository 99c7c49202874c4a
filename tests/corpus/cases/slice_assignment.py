"""Delays a sequence by one step before projecting it."""

import torch
import torch.nn as nn


class Delay(nn.Module):
    def __init__(self, dim=8):
        super().__init__()
        self.proj = nn.Linear(dim, dim)

    def forward(self, seq):
        late = torch.zeros_like(seq)
        late[:, 1:] = seq[:, :-1]
        return self.proj(late)


def build():
    return Delay()


def inputs():
    return [(torch.randn(2, 5, 8),), (torch.randn(3, 9, 8),), (torch.randn(4, 3, 8),)]

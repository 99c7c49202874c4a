"""Two-head self-attention with one fused projection."""

import torch
import torch.nn as nn


class Heads(nn.Module):
    def __init__(self, dim=8):
        super().__init__()
        self.fused = nn.Linear(dim, 3 * dim)

    def forward(self, seq):
        q, k, v = (p.unflatten(-1, (2, -1)).transpose(1, 2) for p in self.fused(seq).chunk(3, -1))
        mixed = (q @ k.transpose(2, 3)).softmax(-1) @ v
        return mixed.transpose(1, 2).flatten(2)


def build():
    return Heads()


def inputs():
    return [(torch.randn(2, 5, 8),), (torch.randn(3, 9, 8),), (torch.randn(4, 3, 8),)]

"""Causal self-attention that remembers its mask between calls."""

import torch
import torch.nn as nn


class CausalAttention(nn.Module):
    def __init__(self, dim=8):
        super().__init__()
        self.query = nn.Linear(dim, dim)
        self.future = None

    def forward(self, seq):
        steps = seq.size(1)
        if self.future is None or self.future.size(0) != steps:
            self.future = torch.ones((steps, steps), device=seq.device).triu(1) > 0
        scores = self.query(seq) @ seq.transpose(1, 2)
        return scores.masked_fill(self.future, -1e4).softmax(-1) @ seq


def build():
    return CausalAttention()


def inputs():
    return [(torch.randn(2, 5, 8),), (torch.randn(3, 9, 8),), (torch.randn(4, 3, 8),)]

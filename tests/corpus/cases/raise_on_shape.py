"""Token projection that validates its input first."""

import torch
import torch.nn as nn


class CheckedProjection(nn.Module):
    def __init__(self, dim=8):
        super().__init__()
        self.dim = dim
        self.proj = nn.Linear(dim, 4)

    def forward(self, tokens):
        if tokens.dim() != 3 or tokens.size(-1) != self.dim:
            raise ValueError(f"need (batch, time, {self.dim}) features")
        return self.proj(tokens)


def build():
    return CheckedProjection()


def inputs():
    return [(torch.randn(2, 5, 8),), (torch.randn(3, 9, 8),), (torch.randn(4, 3, 8),)]

"""Prepends a learned summary token to every sequence."""

import torch
import torch.nn as nn


class SummaryToken(nn.Module):
    def __init__(self, dim=8):
        super().__init__()
        self.token = nn.Parameter(torch.randn(dim))

    def forward(self, seq):
        slot = torch.zeros(seq.size(0), 1, seq.size(2), dtype=seq.dtype, device=seq.device)
        return torch.cat((slot + self.token, seq), 1)


def build():
    return SummaryToken()


def inputs():
    return [(torch.randn(2, 5, 8),), (torch.randn(3, 9, 8),), (torch.randn(4, 3, 8),)]

"""Mixes tokens with attention that never looks at the token itself."""

import torch
import torch.nn as nn


class OthersOnly(nn.Module):
    def __init__(self, dim=8):
        super().__init__()
        self.key = nn.Linear(dim, dim)

    def forward(self, seq):
        steps = torch.arange(seq.size(1))
        if seq.is_cuda:
            steps = steps.cuda()
        scores = seq @ self.key(seq).transpose(1, 2)
        scores = scores.masked_fill(steps[:, None] == steps[None, :], -1e4)
        return scores.softmax(-1) @ seq


def build():
    return OthersOnly()


def inputs():
    return [(torch.randn(2, 5, 8),), (torch.randn(3, 9, 8),), (torch.randn(4, 3, 8),)]

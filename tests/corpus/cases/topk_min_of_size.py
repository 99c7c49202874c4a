"""Keeps the best few proposal scores, or all of them if there are fewer."""

import torch
import torch.nn as nn


class BestProposals(nn.Module):
    def __init__(self, dim=8, keep=6):
        super().__init__()
        self.keep = keep
        self.score = nn.Linear(dim, 1)

    def forward(self, proposals):
        scores = self.score(proposals).squeeze(-1)
        k = min(self.keep, scores.size(1))
        return scores.topk(k, dim=1)[0]


def build():
    return BestProposals()


def inputs():
    return [(torch.randn(2, 5, 8),), (torch.randn(3, 9, 8),), (torch.randn(4, 3, 8),)]

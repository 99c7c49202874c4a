"""Embeds tokens after moving them to wherever the model lives."""

import torch
import torch.nn as nn


class Embedder(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(20, 8)
        self.out = nn.Linear(8, 3)

    def forward(self, ids):
        ids = ids.to(next(self.parameters()).device)
        return self.out(self.embed(ids).mean(1))


def build():
    return Embedder()


def inputs():
    return [(torch.randint(20, (2, 5)),), (torch.randint(20, (4, 9)),)]

"""Feed-forward block that prints how active its hidden layer is."""

import torch
import torch.nn as nn


class Chatty(nn.Module):
    def __init__(self):
        super().__init__()
        self.up = nn.Linear(8, 16)
        self.down = nn.Linear(16, 8)

    def forward(self, x):
        hidden = self.up(x).relu()
        print(f"mean activation {hidden.mean().item():.3f}")
        return self.down(hidden)


def build():
    return Chatty()


def inputs():
    return [(torch.randn(2, 5, 8),), (torch.randn(3, 9, 8),), (torch.randn(4, 3, 8),)]

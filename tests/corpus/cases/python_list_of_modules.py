"""Stack of named stages that keeps its own list of them."""

import torch
import torch.nn as nn


class Stages(nn.Module):
    def __init__(self, depth=3):
        super().__init__()
        self.order = []
        for level in range(depth):
            stage = nn.Linear(8, 8)
            self.add_module(f"stage{level}", stage)
            self.order.append(stage)

    def forward(self, x):
        for stage in self.order:
            x = stage(x).tanh()
        return x


def build():
    return Stages()


def inputs():
    return [(torch.randn(2, 8),), (torch.randn(5, 8),)]

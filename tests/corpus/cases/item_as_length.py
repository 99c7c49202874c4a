"""Turns sequence lengths into decaying per-step weights."""

import torch
import torch.nn as nn


class StepWeights(nn.Module):
    def __init__(self):
        super().__init__()
        self.decay = nn.Parameter(torch.rand(1))

    def forward(self, lengths):
        longest = int(lengths.max().item())
        steps = torch.arange(longest, device=lengths.device)
        alive = steps[None, :] < lengths[:, None]
        return alive * torch.exp(-self.decay * steps)


def build():
    return StepWeights()


def inputs():
    return [(torch.tensor([3, 5]),), (torch.tensor([7, 2, 4]),)]

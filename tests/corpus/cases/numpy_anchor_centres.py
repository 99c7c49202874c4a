"""Temporal detector that adds predicted offsets to anchor centres."""

import numpy as np
import torch
import torch.nn as nn


class Centres(nn.Module):
    def __init__(self, stride=2):
        super().__init__()
        self.stride = stride
        self.offset = nn.Conv1d(2, 1, stride, stride=stride)

    def forward(self, clip):
        delta = self.offset(clip)
        centres = (np.arange(delta.shape[2]) + 0.5) * self.stride
        return delta + torch.from_numpy(centres).float().to(delta.device)


def build():
    return Centres()


def inputs():
    return [(torch.randn(2, 2, 12),), (torch.randn(3, 2, 20),)]

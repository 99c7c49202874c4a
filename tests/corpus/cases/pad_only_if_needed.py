"""Downsamples by four, padding the signal first when it does not divide."""

import torch
import torch.nn as nn
import torch.nn.functional as F


class Downsample(nn.Module):
    def __init__(self, step=4):
        super().__init__()
        self.step = step
        self.conv = nn.Conv1d(2, 3, step, stride=step)

    def forward(self, signal):
        missing = (self.step - signal.size(2) % self.step) % self.step
        if missing > 0:
            signal = F.pad(signal, [0, missing])
        return self.conv(signal)


def build():
    return Downsample()


def inputs():
    return [(torch.randn(2, 2, 12),), (torch.randn(3, 2, 14),), (torch.randn(4, 2, 21),)]

"""Causal convolution written as a subclass of the stock layer."""

import torch
import torch.nn as nn
import torch.nn.functional as F


class CausalConv(nn.Conv1d):
    def forward(self, signal):
        return super().forward(F.pad(signal, [self.kernel_size[0] - 1, 0]))


class Filter(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = CausalConv(2, 4, 3)

    def forward(self, signal):
        return self.conv(signal).relu()


def build():
    return Filter()


def inputs():
    return [(torch.randn(2, 2, 12),), (torch.randn(3, 2, 7),)]

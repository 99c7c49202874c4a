"""Channel gate driven by a pool over the whole feature map."""

import torch
import torch.nn as nn
import torch.nn.functional as F


class ChannelGate(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc = nn.Conv2d(3, 3, 1)

    def forward(self, feat):
        window = [int(n) for n in feat.shape[2:]]
        summary = F.avg_pool2d(feat, window)
        return feat * self.fc(summary).sigmoid()


def build():
    return ChannelGate()


def inputs():
    return [(torch.randn(2, 3, 8, 12),), (torch.randn(3, 3, 10, 14),), (torch.randn(5, 3, 6, 6),)]

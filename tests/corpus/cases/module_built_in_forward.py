"""Segmentation head that doubles the resolution of its class map."""

import torch
import torch.nn as nn


class SegHead(nn.Module):
    def __init__(self):
        super().__init__()
        self.classify = nn.Conv2d(3, 5, 1)

    def forward(self, feat):
        logits = nn.Upsample(scale_factor=2, mode="nearest")(self.classify(feat))
        return nn.Softmax(dim=1)(logits)


def build():
    return SegHead()


def inputs():
    return [(torch.randn(2, 3, 8, 12),), (torch.randn(3, 3, 16, 10),), (torch.randn(5, 3, 6, 6),)]

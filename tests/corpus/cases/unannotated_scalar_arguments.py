"""Channel shuffle followed by a resize to a fixed grid."""

import torch
import torch.nn as nn
import torch.nn.functional as F


def shuffle(feat, groups, grid, smooth=True):
    n, c, h, w = feat.shape
    feat = feat.view(n, groups, c // groups, h, w).transpose(1, 2).reshape(n, c, h, w)
    return F.interpolate(feat, size=grid, mode="bilinear" if smooth else "nearest")


class ShuffleUnit(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(3, 6, 1)

    def forward(self, img):
        return shuffle(self.conv(img), 3, (4, 4))


def build():
    return ShuffleUnit()


def inputs():
    return [(torch.randn(2, 3, 8, 12),), (torch.randn(3, 3, 16, 10),), (torch.randn(5, 3, 6, 6),)]

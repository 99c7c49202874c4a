"""Per-image channel descriptor computed from flattened features."""

import torch
import torch.nn as nn


class Descriptor(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(3, 4, 3, padding=1)
        self.fc = nn.Linear(4, 2)

    def forward(self, img):
        feat = self.conv(img).relu()
        feat = feat.reshape(len(feat), 4, -1).mean(-1)
        return self.fc(feat)


def build():
    return Descriptor()


def inputs():
    return [(torch.randn(2, 3, 8, 12),), (torch.randn(3, 3, 16, 10),), (torch.randn(5, 3, 6, 6),)]

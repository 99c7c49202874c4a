"""Enlarges an image by one and a half and refines it."""

import torch
import torch.nn as nn
import torch.nn.functional as F


class Enlarge(nn.Module):
    def __init__(self, ratio=1.5):
        super().__init__()
        self.ratio = ratio
        self.refine = nn.Conv2d(3, 3, 3, padding=1)

    def forward(self, img):
        rows = int(img.size(2) * self.ratio)
        cols = int(img.size(3) * self.ratio)
        return self.refine(F.interpolate(img, size=[rows, cols], mode="nearest"))


def build():
    return Enlarge()


def inputs():
    return [(torch.randn(2, 3, 8, 12),), (torch.randn(3, 3, 15, 10),), (torch.randn(5, 3, 6, 7),)]

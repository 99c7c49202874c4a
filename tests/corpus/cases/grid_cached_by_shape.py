"""Detection head that adds each cell's column index to its prediction."""

import torch
import torch.nn as nn


class ColumnHead(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(3, 1, 1)
        self.columns = torch.arange(12)

    def forward(self, feat):
        shift = self.conv(feat).sigmoid()
        if self.columns.shape[0] != shift.shape[3]:
            self.columns = torch.arange(shift.shape[3], device=feat.device)
        return shift + self.columns


def build():
    return ColumnHead()


def inputs():
    return [(torch.randn(2, 3, 8, 12),), (torch.randn(3, 3, 16, 10),), (torch.randn(5, 3, 6, 6),)]

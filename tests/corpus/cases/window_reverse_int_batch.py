"""Mixes pixels inside non-overlapping windows of a channels-last map."""

import torch
import torch.nn as nn


def to_tiles(x, size):
    n, h, w, c = x.shape
    x = x.reshape(n, h // size, size, w // size, size, c)
    return x.transpose(2, 3).reshape(-1, size * size, c)


def from_tiles(tiles, size, h, w):
    n = int(tiles.shape[0] / (h * w / size / size))
    x = tiles.reshape(n, h // size, w // size, size, size, -1)
    return x.transpose(2, 3).reshape(n, h, w, -1)


class TileMixer(nn.Module):
    def __init__(self, dim=6, size=2):
        super().__init__()
        self.size = size
        self.qk = nn.Linear(dim, dim)

    def forward(self, x):
        t = to_tiles(x, self.size)
        t = (self.qk(t) @ t.transpose(1, 2)).softmax(-1) @ t
        return from_tiles(t, self.size, x.shape[1], x.shape[2])


def build():
    return TileMixer()


def inputs():
    return [(torch.randn(2, 4, 8, 6),), (torch.randn(4, 4, 8, 6),), (torch.randn(3, 6, 10, 6),)]

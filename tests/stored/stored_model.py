"""The model inside the stored files. They hold its line numbers and its code, so never edit it."""

import torch
from torch import nn


def in_pairs(x):
    return x.reshape(int(x.shape[0] * 2), -1)


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc = nn.Linear(4, 4)
        self.offset = torch.arange(4)

    def forward(self, x):
        return (self.fc(x) + self.offset) / min(4, x.shape[0])


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.block = Block()
        self.gru = nn.GRU(4, 4)
        self.finish = in_pairs

    def forward(self, x, scale=None):
        if x.dim() == 3:
            x = x.mean(1)
        y = self.gru(self.block(x))[0]
        return self.finish(y if scale is None else y * scale)


class Shrinks(nn.Sequential):
    """Export fixes its height and width, unless `prepare` has turned that off."""

    def __init__(self):
        super().__init__(nn.Conv2d(1, 2, 4), nn.BatchNorm2d(2))


class Branches(nn.Module):
    """A trace of it has a guard on a size."""

    def forward(self, x):
        return x[:, :4] if x.shape[1] > 4 else x * 2

"""Softmax over groups of features, whatever the leading axes are."""

import torch
import torch.nn as nn


class GroupSoftmax(nn.Module):
    def __init__(self, dim=8, groups=2):
        super().__init__()
        self.groups = groups
        self.fc = nn.Linear(dim, dim)

    def forward(self, x):
        logits = self.fc(x).reshape(*x.shape[:-1], self.groups, -1)
        return logits.softmax(-1).flatten(-2)


def build():
    return GroupSoftmax()


def inputs():
    return [(torch.randn(2, 5, 8),), (torch.randn(3, 9, 8),), (torch.randn(4, 3, 8),)]

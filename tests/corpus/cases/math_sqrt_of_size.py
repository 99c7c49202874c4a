"""Sentence encoder that sums token states and divides by root length."""

import math

import torch
import torch.nn as nn


class RootPool(nn.Module):
    def __init__(self, dim=8):
        super().__init__()
        self.proj = nn.Linear(dim, dim)

    def forward(self, tokens):
        states = torch.tanh(self.proj(tokens))
        return states.sum(1) / math.sqrt(states.size(1))


def build():
    return RootPool()


def inputs():
    return [(torch.randn(2, 5, 8),), (torch.randn(3, 9, 8),), (torch.randn(4, 3, 8),)]

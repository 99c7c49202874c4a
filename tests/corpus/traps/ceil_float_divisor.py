"""int(ceil(a / b)) is right for float and negative divisors."""
# expect: shape-int-cast safe

import math

import torch


def forward(x, b):
    return int(math.ceil(x.size(0) / b))


def observe():
    return [forward(torch.ones(n), b) for n, b in [(8, 2.5), (7, 0.5), (7, -2)]]

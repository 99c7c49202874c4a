"""`inplace` is passed by position, and changes a fresh tensor each time."""
# expect: tensor-constant unsafe
# the assumption holds here

import torch
import torch.nn.functional as F
from torch import nn


class M(nn.Module):
    def __init__(self):
        super().__init__()

    def forward(self, x):
        w = torch.tensor([1.0, 2.0, 3.0, 4.0])
        return x * F.dropout(w, 0.5, True, True)


def observe():
    m = M()
    return [m(torch.ones(4)) for _ in range(3)]

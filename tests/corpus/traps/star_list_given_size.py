"""An argument annotated as a list is given a `torch.Size`."""
# expect: starred-sizes report

from typing import List

import torch
from torch import nn


class M(nn.Module):
    def __init__(self):
        super().__init__()

    def forward(self, x, shape: List[int]):
        return x.view(-1, *shape)


def observe():
    return M()(torch.ones(2, 6), torch.Size([2, 3]))

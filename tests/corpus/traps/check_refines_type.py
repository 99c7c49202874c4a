"""`isinstance` tells TorchScript that an Optional is a tensor."""
# expect: raise-on-shape report

from typing import Optional

import torch
from torch import nn


class M(nn.Module):
    def __init__(self):
        super().__init__()

    def forward(self, x: Optional[torch.Tensor]):
        if not isinstance(x, torch.Tensor):
            raise TypeError("x")
        return x * 2


def observe():
    args = (torch.randn(2, 3, 4, 4),)
    return torch.jit.script(M())(*args)

"""The attribute is 0, and only a numpy scalar may divide by it."""
# expect: numpy-number unsafe

import numpy as np
import torch
from torch import nn


class M(nn.Module):
    def __init__(self):
        super().__init__()
        self.spread = np.log(1.0)

    def forward(self, x):
        return x.clamp(max=2 / self.spread)


def observe():
    return M()(torch.randn(2, 3))

"""The logarithm is 0, and only numpy may divide by it."""
# expect: numpy-number unsafe

import numpy as np
import torch
from torch import nn


class M(nn.Module):
    def __init__(self, classes: int):
        super().__init__()
        self.classes = classes

    def forward(self, x):
        return x.clamp(max=2 / np.log(self.classes))


def observe():
    return M(1)(torch.randn(2, 3))

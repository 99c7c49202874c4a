"""A tensor made of a stored numpy scalar is float64."""
# expect: numpy-number unsafe

import numpy as np
import torch
from torch import nn


class M(nn.Module):
    def __init__(self):
        super().__init__()
        self.s = np.log(2.0)

    def forward(self, x):
        return x * torch.tensor([self.s])


def observe():
    return M()(torch.randn(2, 3, 4, 4))

"""A tensor made of a numpy scalar is float64."""
# expect: numpy-number unsafe

import numpy as np
import torch
from torch import nn


class M(nn.Module):
    def __init__(self):
        super().__init__()

    def forward(self, x):
        return x * torch.tensor([np.sqrt(2.0)])


def observe():
    return M()(torch.randn(2, 3, 4, 4))

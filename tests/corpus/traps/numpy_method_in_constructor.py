"""The constructor calls a numpy method on the scalar that it keeps."""
# expect: numpy-number unsafe

import numpy as np
import torch
from torch import nn


class M(nn.Module):
    def __init__(self):
        super().__init__()
        self.s = np.sqrt(2.0)
        self.n = self.s.astype(int)

    def forward(self, x):
        return x * self.s


def observe():
    return M()(torch.randn(2, 3, 4, 4))

"""For an empty axis numpy gives inf, where Python raises."""
# expect: math-of-size unsafe

import numpy as np
import torch
from torch import nn


class M(nn.Module):
    def forward(self, x):
        return x * (1 / np.sqrt(x.shape[1]))


def observe():
    return M()(torch.randn(2, 0))

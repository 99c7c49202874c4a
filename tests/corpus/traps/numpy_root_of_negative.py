"""numpy gives nan for a negative number, where `math` raises."""
# expect: math-of-size unsafe

import numpy as np
import torch
from torch import nn


class M(nn.Module):
    def forward(self, x):
        return (x * np.sqrt(x.shape[1] - 4)).nan_to_num()


def observe():
    return M()(torch.randn(2, 3))

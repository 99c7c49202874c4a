"""A tensor that shares a numpy array's memory and accumulates into it."""
# expect: constant-changed-in-place report

import numpy as np
import torch
from torch import nn


class M(nn.Module):
    def __init__(self):
        super().__init__()
        self.usage = np.zeros(3, dtype=np.float32)

    def forward(self, x):
        usage = torch.from_numpy(self.usage)
        usage += x.detach().sum(0)
        return x / (1 + usage)


def observe():
    m = M()
    return [m(torch.ones(2, 3)), m(torch.ones(2, 3))]

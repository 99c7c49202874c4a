"""The fill value exists only where padding is switched on."""
# expect: conditional-pad unsafe

import torch
import torch.nn.functional as F
from torch import nn


class M(nn.Module):
    def __init__(self, n=0):
        super().__init__()
        self.n = n
        if n:
            self.pad_id = 0.0

    def forward(self, x):
        if x.shape[-1] < self.n:
            x = F.pad(x, (0, self.n - x.shape[-1]), value=self.pad_id)
        return x * 2


def observe():
    return M()(torch.randn(2, 3, 4, 4))

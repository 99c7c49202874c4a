"""An input that needs no padding is the one that an in-place layer changes."""
# expect: conditional-pad unsafe

import torch
import torch.nn.functional as F
from torch import nn


class M(nn.Module):
    def __init__(self):
        super().__init__()
        self.act = nn.ReLU(inplace=True)

    def forward(self, x):
        n = x.shape[-1]
        if n % 4 != 0:
            x = F.pad(x, (0, 4 - n % 4))
        return self.act(x)


def observe():
    x = torch.randn(2, 8)
    return M()(x) + x

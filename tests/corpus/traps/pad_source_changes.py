"""Where no pad is needed, the result follows a later change to its source."""
# expect: conditional-pad unsafe

import torch
import torch.nn.functional as F
from torch import nn


class M(nn.Module):
    def forward(self, x):
        y = x
        if y.shape[1] % 4 != 0:
            y = F.pad(y, (0, 4 - y.shape[1] % 4))
        x.mul_(2)
        return y


def observe():
    return M()(torch.ones(2, 4))

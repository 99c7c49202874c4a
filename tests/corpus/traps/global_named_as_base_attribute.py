"""A global has the name of an attribute that the torch base class sets."""
# expect: global-constant report

import torch
import torch.nn.functional as F
from torch import nn

in_features = 2


class M(nn.Linear):
    def forward(self, x):
        return F.linear(x, self.weight) / in_features


def observe():
    return M(4, 4)(torch.randn(2, 3, 4, 4))

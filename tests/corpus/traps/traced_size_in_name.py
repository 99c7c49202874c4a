"""A size is formatted into a layer's name."""
# expect: shape-int-cast unsafe

import torch
from torch import nn


class M(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc3 = nn.Linear(4, 4)

    def forward(self, x):
        n = int(x.shape[1])
        return getattr(self, "fc{}".format(n))(x) + getattr(self, "fc%s" % n)(x)


def observe():
    args = (torch.randn(2, 3, 4, 4),)
    return torch.jit.trace(M(), args, check_trace=False)(*args)

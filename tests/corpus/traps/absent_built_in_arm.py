"""The arm builds its layer before it calls it."""
# expect: absent-layer report

import torch
from torch import nn


class M(nn.Module):
    def __init__(self, use="yes", eager=False):
        super().__init__()
        self.use_proj = use
        if eager:
            self.proj = nn.Linear(4, 4)

    def ensure(self, x):
        for name in ["proj"]:
            if not hasattr(self, name):
                setattr(self, name, nn.Linear(4, 4))

    def forward(self, x):
        if self.use_proj:
            self.ensure(x)
            x = self.proj(x)
        return x


def observe():
    return M()(torch.randn(2, 3, 4, 4))

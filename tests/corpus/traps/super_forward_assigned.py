"""The base class binds `forward` by assignment."""
# expect: super-forward report

import torch
from torch import nn


class B(nn.Module):
    def forward(self, x):
        return x + 1


class C(B):
    def impl(self, x):
        return x + 2

    forward = impl


class M(C):
    def forward(self, x):
        return super().forward(x) * 2


def observe():
    return M()(torch.randn(2, 3, 4, 4))

"""As a buffer the constant would be infinite in float16."""
# expect: tensor-constant unsafe

import torch
from torch import nn


class M(nn.Module):
    def forward(self, x):
        return x * torch.tensor([1e5, 1.0, 2.0])


def observe():
    return M().half()(torch.randn(2, 3).half())

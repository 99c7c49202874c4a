"""As a buffer the epsilon would be zero in float16."""
# expect: tensor-attribute unsafe

import torch
from torch import nn


class M(nn.Module):
    def __init__(self):
        super().__init__()
        self.eps = torch.tensor([1e-8])

    def forward(self, x):
        return x / (x + self.eps)


def observe():
    return M().half()(torch.zeros(2, 3).half())

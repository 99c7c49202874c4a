"""Keyword options overwrite a tensor attribute with a number."""
# expect: tensor-attribute unsafe

import torch
from torch import nn


class M(nn.Module):
    def __init__(self, **kw):
        super().__init__()
        self.scale = torch.ones(1)
        for k, v in kw.items():
            setattr(self, k, v)

    def forward(self, x):
        return x * self.scale


def observe():
    return M(scale=2.0)(torch.randn(2, 3, 4, 4))

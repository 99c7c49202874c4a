"""The message names an attribute that only another method sets, so it must stay lazy."""
# expect: shape-assert safe

import torch
from torch import nn


class M(nn.Module):
    def set_label(self, label):
        self.label = label

    def forward(self, x):
        assert x.shape[1] == 3, f"{self.label} takes three channels"
        return x + 1


def observe():
    return M()(torch.randn(2, 3))

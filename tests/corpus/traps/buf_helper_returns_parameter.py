"""A helper returns a Parameter, which belongs in the state_dict."""
# expect: tensor-attribute none
# found with: nn.Parameter(torch.zeros(n)) -> torch.zeros(n)

import torch
from torch import nn


def zeros_param(n):
    return nn.Parameter(torch.zeros(n))


class M(nn.Module):
    def __init__(self):
        super().__init__()
        self.bias_ = zeros_param(4)

    def forward(self, x):
        return x + self.bias_


def observe():
    return M().state_dict()

"""`type_as` returns the Parameter itself when the type already fits."""
# expect: tensor-attribute none
# found with: given.type_as -> torch.ones(4).type_as

import torch
from torch import nn


class M(nn.Module):
    def __init__(self, given):
        super().__init__()
        self.t = given.type_as(torch.ones(1))

    def forward(self, x):
        return x * self.t


def observe():
    return M(nn.Parameter(torch.ones(4))).state_dict()

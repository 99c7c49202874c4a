"""Steps of a float range run together in bfloat16."""
# expect: tensor-attribute unsafe

import torch
from torch import nn


class M(nn.Module):
    def __init__(self):
        super().__init__()
        self.times = torch.arange(0, 600, 1.5)

    def forward(self, x):
        return (x * self.times.diff()).bfloat16()


def observe():
    return M().bfloat16()(torch.ones(1).bfloat16())

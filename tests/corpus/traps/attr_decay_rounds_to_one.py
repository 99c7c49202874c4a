"""In bfloat16, 0.999 is 1."""
# expect: tensor-attribute unsafe

import torch
from torch import nn


class M(nn.Module):
    def __init__(self):
        super().__init__()
        self.decay = torch.tensor([0.999])

    def forward(self, x):
        return (x * (1 - self.decay)).bfloat16()


def observe():
    return M().bfloat16()(torch.ones(1).bfloat16())

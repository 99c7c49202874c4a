"""In bfloat16, 373 is 372."""
# expect: tensor-attribute unsafe

import torch
from torch import nn


class M(nn.Module):
    def __init__(self):
        super().__init__()
        self.anchors = torch.Tensor([257, 373])

    def forward(self, x):
        return (x * (self.anchors % 2)).bfloat16()


def observe():
    return M().bfloat16()(torch.ones(2).bfloat16())

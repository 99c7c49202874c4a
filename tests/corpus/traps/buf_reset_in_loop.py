"""The loop is not meant for this tensor."""
# expect: tensor-attribute unsafe

import torch
from torch import nn


class M(nn.Module):
    def __init__(self):
        super().__init__()
        self.gain = torch.ones(3)

    def forward(self, x):
        return x * self.gain


def observe():
    model = M()
    for buffer in model.buffers():
        buffer.zero_()
    return model(torch.randn(2, 3))

"""A complex table keeps its imaginary part when the model is cast."""
# expect: tensor-attribute unsafe

import torch
from torch import nn


class M(nn.Module):
    def __init__(self):
        super().__init__()
        self.rot = torch.polar(torch.ones(4), torch.ones(4))

    def forward(self, x):
        return (x * self.rot).imag


def observe():
    return M().to(torch.float32)(torch.ones(4))

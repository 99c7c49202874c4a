"""A sweep gives the attribute a float, which a buffer refuses."""
# expect: tensor-attribute unsafe

import torch
from torch import nn


class M(nn.Module):
    def __init__(self):
        super().__init__()
        self.gain = torch.ones(2)

    def forward(self, x):
        return x * self.gain


def observe():
    model = M()
    for name, value in {"gain": 0.5}.items():
        setattr(model, name, value)
    return model(torch.ones(2))

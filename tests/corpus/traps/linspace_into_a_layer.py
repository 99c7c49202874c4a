# expect: tensor-attribute safe
"""A `linspace` whose floats reach a linear layer, so that the model never ran in half precision."""

import torch
from torch import nn


class M(nn.Module):
    def __init__(self):
        super().__init__()
        self.centre = torch.linspace(-1, 1, 7)
        self.fc = nn.Linear(7, 2)

    def forward(self, x):
        return self.fc(x - self.centre)


def observe():
    return M()(torch.ones(3, 7)).detach()

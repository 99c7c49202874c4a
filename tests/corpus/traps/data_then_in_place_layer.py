"""`.data` has its own version counter, so an in-place ReLU may follow."""
# expect: data-attribute unsafe

import torch
from torch import nn


class M(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc = nn.Linear(4, 4)
        self.gate = nn.Linear(4, 4)
        self.act = nn.ReLU(inplace=True)

    def forward(self, x):
        h = self.fc(x)
        g = self.gate(h.data)
        return self.act(h) + g


def observe():
    m = M()
    m(torch.randn(2, 4)).sum().backward()
    return m.gate.weight.grad

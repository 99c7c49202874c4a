"""`.data` of a parameter that another method updates before backward."""
# expect: data-attribute unsafe

import torch
from torch import nn


class M(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc = nn.Linear(4, 4)
        self.centers = nn.Parameter(torch.randn(3, 4), requires_grad=False)

    @torch.no_grad()
    def update(self, z):
        self.centers.mul_(0.9).add_(z.mean(0), alpha=0.1)

    def forward(self, x):
        z = self.fc(x)
        logits = z @ self.centers.data.t()
        self.update(z)
        return logits


def observe():
    m = M()
    m(torch.randn(2, 4)).sum().backward()
    return m.fc.weight.grad

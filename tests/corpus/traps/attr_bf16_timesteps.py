"""A linspace schedule as a plain attribute, in a model cast to bfloat16."""
# expect: tensor-attribute unsafe

import torch
from torch import nn


class M(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc = nn.Linear(2, 2)
        self.betas = torch.linspace(1e-4, 0.02, 1000)

    def forward(self, x, t):
        alpha_bar = torch.cumprod(1 - self.betas, 0)[t]
        return self.fc(x) * 0 + (1 - alpha_bar).sqrt().to(x.dtype)


def observe():
    m = M().to(torch.bfloat16)
    return m(torch.ones(2, dtype=torch.bfloat16), 10).detach()

"""round(0.3 * len(codebook)) still traces."""
# expect: len-of-tensor unsafe
# the assumption holds here

import torch
from torch import nn


class M(nn.Module):
    def __init__(self):
        super().__init__()
        self.codebook = nn.Parameter(torch.randn(10, 4))

    def forward(self, x):
        k = round(0.3 * len(self.codebook))
        return (x @ self.codebook.t()).topk(k).values


def traced(model, x):
    return torch.jit.trace(model, (x,), check_trace=False)(x)


def observe():
    return traced(M(), torch.randn(2, 4)).detach()

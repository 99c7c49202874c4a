"""An assert with an f-string message under compile with a second length."""
# expect: shape-assert safe

import torch
from torch import nn


class M(nn.Module):
    def __init__(self):
        super().__init__()
        self.block_size = 64

    def forward(self, x):
        b, t = x.size()
        assert t <= self.block_size, (
            f"Cannot forward sequence of length {t}, block size is only {self.block_size}"
        )
        return x * 2


def compiled(model):
    return torch.compile(model, fullgraph=True, backend="eager")


def observe():
    m = compiled(M())
    return [m(torch.ones(2, t)) for t in range(2, 20)]

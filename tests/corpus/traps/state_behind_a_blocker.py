"""Without `len`, FX captures the model, and forgets its state."""
# expect: len-of-tensor unsafe

import torch
from torch import nn


class M(nn.Module):
    def __init__(self):
        super().__init__()
        self.last = 0.0

    def forward(self, x):
        self.last = self.last + x.view(len(x), -1).sum()
        return x + self.last


def observe():
    model, x = M(), torch.ones(2, 2)
    try:
        run = torch.fx.symbolic_trace(model)
    except RuntimeError:
        run = model
    return [run(x), run(x)]

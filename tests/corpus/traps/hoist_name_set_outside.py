"""An attribute that is set from outside must not replace the new buffer."""
# expect: tensor-constant safe

import torch
from torch import nn


class M(nn.Module):
    def forward(self, x):
        return x + torch.tensor([0.5, 1.0, 2.0])


def observe():
    model = M()
    model.offset = torch.tensor(4.0)
    return model(torch.randn(2, 3))

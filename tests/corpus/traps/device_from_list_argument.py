"""The input is a list or a tensor."""
# expect: factory-device unsafe

import torch
from torch import nn


class M(nn.Module):
    def __init__(self):
        super().__init__()

    def forward(self, x):
        if isinstance(x, list):
            y = torch.stack(x)
        else:
            y = x.unsqueeze(0)
        return y + torch.arange(4)


def observe():
    return M()([torch.ones(4)])

"""The input is a list or a tensor, and is counted before it is stacked."""
# expect: len-of-tensor unsafe

import torch
from torch import nn


class M(nn.Module):
    def __init__(self):
        super().__init__()

    def forward(self, x):
        n = len(x)
        if isinstance(x, list):
            x = torch.stack(x)
        return x.view(n, -1)


def observe():
    return M()([torch.ones(2), torch.ones(2)])

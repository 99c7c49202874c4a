"""A closure looks the size up in a dictionary, where a traced one is not found."""
# expect: shape-int-cast unsafe

import torch
from torch import nn


class M(nn.Module):
    def forward(self, x):
        width = int(x.shape[1])

        def gain():
            return {2: 0.5, 4: 0.25}[width]

        return x * gain()


def observe():
    x = torch.ones(1, 2)
    return torch.jit.trace(M(), x)(x)

"""A mask built with torch.ones is not batched under vmap, so it can index."""
# expect: frozen-device unsafe

import torch
from torch import nn


class M(nn.Module):
    def forward(self, x):
        n = x.size(0)
        mask = torch.ones(n, n, device=x.device, dtype=torch.bool).triu(1)
        return (x @ x.t())[mask].sum()


def observe():
    return torch.vmap(M())(torch.randn(5, 3, 4))

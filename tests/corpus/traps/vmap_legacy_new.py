"""`new` gives no batched tensor under `vmap`, so the result can be a mask."""
# expect: legacy-constructor unsafe

import torch
from torch import nn


class M(nn.Module):
    def forward(self, x):
        mask = x.new(x.size(0)).fill_(1).bool()
        return x[mask]


def observe():
    return torch.vmap(M())(torch.ones(3, 2))

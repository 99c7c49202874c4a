"""The input's name is given to a tuple before the factory runs."""
# expect: factory-device unsafe

import torch
from torch import nn


class M(nn.Module):
    def __init__(self, backbone):
        super().__init__()
        self.backbone = backbone

    def forward(self, x):
        _ = x.size(0)
        x = self.backbone(x)
        return x[0] * 2 + torch.ones(4) * x[1].sigmoid()


def observe():
    return M(nn.GRU(4, 4))(torch.randn(2, 6, 4))

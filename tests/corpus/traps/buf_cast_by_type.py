"""`Module.type` casts integer buffers too."""
# expect: tensor-attribute unsafe

import torch
from torch import nn


class M(nn.Module):
    def __init__(self):
        super().__init__()
        self.order = torch.tensor([2, 0, 1])

    def forward(self, x):
        return x[:, self.order]


def observe():
    model = M()
    model.type(torch.FloatTensor)
    return model(torch.randn(2, 3))

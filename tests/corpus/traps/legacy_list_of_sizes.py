"""`torch.Tensor` takes a list of sizes as data, and a shape as sizes."""
# expect: size-list report

import torch
from torch import nn


class M(nn.Module):
    def __init__(self):
        super().__init__()

    def forward(self, x):
        return x[..., :2] / torch.Tensor(list(x.shape[2:]))


def observe():
    return M()(torch.ones(1, 1, 2, 4))

"""A tensor in an array's memory is filled with noise, which the array keeps."""
# expect: frozen-random report

import numpy as np
import torch
from torch import nn


class M(nn.Module):
    def __init__(self):
        super().__init__()
        self.noise = np.zeros(2, np.float32)

    def forward(self, x):
        return x + torch.from_numpy(self.noise).normal_()


def observe():
    model = M()
    return [model(torch.ones(2)), model.noise.tolist()]

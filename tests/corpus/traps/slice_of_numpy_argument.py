"""An argument of forward is a numpy array."""
# expect: slice-assignment safe

import numpy as np
import torch
from torch import nn


class M(nn.Module):
    def __init__(self):
        super().__init__()

    def forward(self, x, boxes):
        boxes[:, 2:] += boxes[:, :2]
        return x + torch.as_tensor(boxes).sum()


def observe():
    return M()(torch.ones(2), np.ones((2, 4)))

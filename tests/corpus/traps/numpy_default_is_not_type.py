"""An argument with a float default is given a tensor."""
# expect: numpy-number unsafe

import numpy as np
import torch
from torch import nn


class M(nn.Module):
    def __init__(self):
        super().__init__()

    def forward(self, x, var=1.0):
        return x / np.sqrt(var + 1e-5)


def observe():
    return M()(torch.ones(4), torch.ones(4))

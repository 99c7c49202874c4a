"""`reshape` is also a method of an array, which cannot be a buffer."""
# expect: tensor-attribute none
# found with: table.reshape(2, 2) -> torch.as_tensor(table).reshape(2, 2)

import numpy as np
import torch


class Lookup(torch.nn.Module):
    def __init__(self, table):
        super().__init__()
        self.table = table.reshape(2, 2)

    def forward(self, x):
        return x + self.table


def observe():
    return Lookup(np.arange(4.0))(np.ones(2)).tolist()

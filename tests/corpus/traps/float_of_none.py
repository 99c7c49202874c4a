"""A fill value with an int default is given None."""
# expect: int-for-float unsafe

import torch
import torch.nn.functional as F
from torch import nn


class M(nn.Module):
    def __init__(self, pad_id=0):
        super().__init__()
        self.pad_id = pad_id

    def forward(self, x):
        return F.pad(x, (0, 1), value=self.pad_id)


def observe():
    build = M  # The analysis does not see this caller.
    return build(pad_id=None)(torch.ones(2, dtype=torch.long))

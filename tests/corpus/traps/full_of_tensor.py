"""`as_tensor` accepts a tensor for an argument annotated as a number."""
# expect: tensor-of-sizes unsafe

import torch
from torch import nn


class M(nn.Module):
    def __init__(self):
        super().__init__()

    def forward(self, x, t: int):
        t = torch.as_tensor(t, device=x.device)
        return x * t


def observe():
    return M()(torch.ones(2), torch.tensor([1, 2]))

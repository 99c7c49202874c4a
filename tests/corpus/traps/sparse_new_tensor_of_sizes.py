"""`new_tensor` of a sparse tensor is dense, and its `new_full` raises."""
# expect: tensor-of-sizes unsafe

import torch
from torch import nn


class M(nn.Module):
    def forward(self, x):
        return x.new_tensor([x.size(0), x.size(1)])


def observe():
    return M()(torch.eye(2).to_sparse())

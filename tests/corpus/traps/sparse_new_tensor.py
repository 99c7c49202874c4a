"""`new_tensor` of a sparse tensor is dense, and its `new_full` raises."""
# expect: tensor-constant unsafe

import torch
from torch import nn


class M(nn.Module):
    def forward(self, x):
        return (x * x.new_tensor(0.3)).to_dense()


def observe():
    return M()(torch.eye(2).to_sparse())

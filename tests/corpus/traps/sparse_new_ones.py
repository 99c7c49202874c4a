"""Degrees from a sparse adjacency matrix times ones."""
# expect: frozen-device unsafe

import torch
from torch import nn


class M(nn.Module):
    def forward(self, x, adj):
        ones = torch.ones(adj.size(0), 1, device=adj.device, dtype=adj.dtype)
        degree = torch.sparse.mm(adj, ones)
        return torch.sparse.mm(adj, x) / degree


def observe():
    return M()(torch.randn(3, 4), torch.eye(3).to_sparse())

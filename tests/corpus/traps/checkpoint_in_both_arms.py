"""No test can keep TorchScript out of both arms."""
# expect: checkpoint-branch report

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint, checkpoint_sequential


class M(nn.Module):
    def __init__(self):
        super().__init__()
        self.body, self.pieces = nn.Sequential(nn.ReLU(), nn.Tanh()), 2

    def forward(self, x):
        if self.pieces > 1:
            return checkpoint_sequential(self.body, self.pieces, x, use_reentrant=False)
        else:
            return checkpoint(self.body, x, use_reentrant=False)


def observe():
    return M()(torch.ones(2)).detach()

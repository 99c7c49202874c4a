"""A buffer of four axes follows the model into channels_last, where it has no flat view."""
# expect: tensor-attribute unsafe

import torch
from torch import nn


class M(nn.Module):
    def __init__(self):
        super().__init__()
        self.table = torch.randn(1, 2, 2, 2)

    def forward(self, x):
        return x + self.table.view(-1)


def observe():
    return M().to(memory_format=torch.channels_last)(torch.randn(8))

"""Only one arm gives the argument to a layer."""
# expect: len-of-tensor none
# found with: x[0] * len(x) -> x.relu() * len(x)

import torch
from torch import nn


class M(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc = nn.Linear(3, 3)
        self.joined = False

    def forward(self, x):
        if self.joined:
            return self.fc(x)
        return x[0] * len(x)


def observe():
    return M()([torch.randn(2, 3), torch.randn(2, 3)])

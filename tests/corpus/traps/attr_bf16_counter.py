"""A plain state tensor changed in place survives .to(float32) and load_state_dict."""
# expect: tensor-attribute unsafe

import torch
from torch import nn


class M(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc = nn.Linear(3, 3)
        self.steps = torch.zeros(1)

    def forward(self, x):
        self.steps.add_(1)
        return self.fc(x) * 0 + self.steps


def observe():
    m = M().to(torch.bfloat16)
    for _ in range(300):
        y = m(torch.ones(1, 3, dtype=torch.bfloat16))
    return float(y[0, 0])

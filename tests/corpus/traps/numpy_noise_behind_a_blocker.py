"""Without `len`, FX captures the model, and draws its noise once."""
# expect: len-of-tensor unsafe

import numpy as np
import torch
from torch import nn


class M(nn.Module):
    def forward(self, x):
        return x.view(len(x), -1) + np.random.rand()


def observe():
    x = torch.ones(2, 2)
    try:
        run = torch.fx.symbolic_trace(M())
    except RuntimeError:
        run = M()
    return run(x).equal(run(x))

"""len() of a list of feature maps or of a numpy array still works."""
# expect: len-of-tensor none
# found with: len(x) -> len(torch.relu(x))

import numpy as np
import torch


def forward(x):
    return len(x)


def observe():
    return [*map(forward, (np.ones((3, 2)), [torch.ones(1)] * 2))]

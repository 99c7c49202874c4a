"""len() of a list of feature maps or of a numpy array still works."""

import numpy as np
import torch


def forward(x):
    return len(x)


def observe():
    return [forward(np.ones((3, 2))), forward([torch.ones(1)] * 2)]

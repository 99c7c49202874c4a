"""A model whose fixes need every helper that commit c8b4604 had."""

import math

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("table", torch.arange(64.0))

    def forward(self, x):
        assert isinstance(x, torch.Tensor)
        if x.size(1) != 4:
            raise ValueError("expected four channels")
        if not x.isfinite().all():
            raise ValueError("expected finite values")
        print("mean %.2f" % x.mean().item())
        _, _, h, w = x.shape
        y = x * int((h - 20) / 3) + int(h * 0.7) + math.ceil((h - 20) / 3)
        y = y + math.floor((w - 20) / 3) + round(h / 3) + math.sqrt(w)
        y = y + min(h, w) + max(h, w) + self.table[:w]
        y[:, 0] = 1.0
        y[y > 40] = 2.0
        y[:, 1] += 1.0
        y = sum([y, x]) / np.prod(x.shape[2:])
        return F.avg_pool2d(y, (h, w)) + y.split(h // 2, 2)[0].mean()

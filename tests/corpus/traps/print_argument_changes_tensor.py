"""The argument of a log call halves `y`, which a script without the call would miss."""
# expect: print-in-forward unsafe

import logging

import torch
from torch import nn

log = logging.getLogger(__name__)


class M(nn.Module):
    def halved(self, y):
        y /= 2
        return y.mean()

    def forward(self, x):
        y = x + 1
        log.debug("mean %s", self.halved(y))
        return y


def observe():
    try:
        model = torch.jit.script(M())
    except RuntimeError:  # A script cannot log, so the original runs in eager.
        model = M()
    return model(torch.ones(2, 3))

"""An unannotated dataclass attribute does not become a positional field."""
# expect: window-size-annotation safe

from dataclasses import dataclass

import torch


@dataclass
class Config:
    window_size = 7
    dim: int = 96


def partition(x, window_size=7):
    return x.view(-1, window_size)


def observe():
    c = Config(128)
    return [c.window_size, c.dim]

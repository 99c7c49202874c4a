"""An unannotated dataclass attribute does not become a positional field."""

from dataclasses import dataclass

import torch


@dataclass
class Config:
    window_size = 7
    dim: int = 96


def observe():
    c = Config(128)
    return [c.window_size, c.dim]

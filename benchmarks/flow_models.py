"""Small models with branches and loops, for `flow.py`. Each takes (batch, length, WIDTH)."""

import torch
from torch import nn

WIDTH = 64


def block() -> nn.Module:
    return nn.Sequential(
        nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 2 * WIDTH), nn.GELU(), nn.Linear(2 * WIDTH, WIDTH)
    )


class EarlyExit(nn.Module):
    """Answers after the first block whose head is sure enough."""

    def __init__(self) -> None:
        super().__init__()
        self.blocks = nn.ModuleList(block() for _ in range(6))
        self.head = nn.Linear(WIDTH, 10)

    def forward(self, x):
        for layer in self.blocks:
            x = x + layer(x)
            if self.head(x).softmax(-1).amax(-1).mean() > 0.5:
                return self.head(x)
        return self.head(x)


class Experts(nn.Module):
    """Sends each token to one expert, and skips those that get none."""

    def __init__(self) -> None:
        super().__init__()
        self.router = nn.Linear(WIDTH, 8)
        self.experts = nn.ModuleList(block() for _ in range(8))

    def forward(self, x):
        tokens = x.flatten(0, 1)
        weight, choice = self.router(tokens).softmax(-1).max(-1)
        mixed = torch.zeros_like(tokens)
        for number, expert in enumerate(self.experts):
            rows = torch.where(choice == number)[0]
            if rows.numel() == 0:
                continue
            mixed.index_add_(0, rows, weight[rows, None] * expert(tokens[rows]))
        return mixed.view_as(x)


class FixedPoint(nn.Module):
    """Applies one layer until its result settles."""

    def __init__(self) -> None:
        super().__init__()
        self.layer = nn.Linear(WIDTH, WIDTH)

    def forward(self, x):
        z, change = torch.zeros_like(x), x.new_ones(())
        while change > 1e-4:
            new = torch.tanh(self.layer(z) / 2 + x)
            z, change = new, (new - z).abs().max()
        return z


class Recurrence(nn.Module):
    """A gated state, at each step of the sequence."""

    def __init__(self) -> None:
        super().__init__()
        self.gate = nn.Linear(WIDTH, WIDTH)

    def forward(self, x):
        state, states = torch.zeros_like(x[:, 0]), []
        for t in range(x.shape[1]):
            keep = self.gate(state).sigmoid()
            state = keep * state + (1 - keep) * x[:, t]
            states.append(state)
        return torch.stack(states, 1)

"""Small models that several test files use."""

import torch
from grading import load
from torch import nn

from traceready.runtime import Call


def module(forward, **attributes):
    """A model in eval mode, with this function as its `forward`."""
    model = type("Model", (nn.Module,), {"forward": forward})()
    for name, value in attributes.items():
        setattr(model, name, value)
    return model.eval()


def model_of(body, parameters="x"):
    """A model in eval mode, in a file of its own, in which `body` starts on line 5."""
    lines = "".join(f"        {line}\n" for line in body.splitlines())
    head = "import torch\nfrom torch import nn\nclass Model(nn.Module):\n"
    return load(f"{head}    def forward(self, {parameters}):\n{lines}").Model().eval()


class Options(nn.Module):
    """Takes nested, omitted, keyword and plain arguments."""

    def __init__(self):
        super().__init__()
        self.fc = nn.Linear(4, 4)
        self.gain = nn.Parameter(torch.tensor(2.0))

    def forward(self, batch, mask=None, *, bias=None, double=False):
        y = self.gain * self.fc(batch["x"]) + sum(batch["more"])
        if mask is not None:
            y = y * mask
        if bias is not None:
            y = y + bias
        return y * 2 if double else y


def options_call(model, n):
    """A call of `Options` with a batch of `n`."""
    batch = {"x": torch.randn(n, 4), "more": [torch.randn(n, 4), torch.randn(n, 4)]}
    return Call.of(model, (batch,), {"bias": torch.randn(n, 4), "double": True})

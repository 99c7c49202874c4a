"""Time and extra peak memory of each call, beside torch's own, on models of three sizes.

Each cell is measured in a process of its own, after a first call on a tiny model has done the
imports. Memory is the process's peak above what it held with the model built, so it needs Linux.
"""

import argparse
import json
import math
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import torch
from torch import nn

import traceready

SIZES = {"tiny": (32, 1), "7M": (256, 6), "100M": (768, 13), "1B": (2048, 20)}
"""The width and the depth."""

_VOCABULARY = 8000
_DYNAMIC = ({0: torch.export.Dim.AUTO, 1: torch.export.Dim.AUTO},)


class Block(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.heads = width // 32
        self.before, self.between = nn.LayerNorm(width), nn.LayerNorm(width)
        self.mix, self.join = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.up, self.down = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)

    def forward(self, x):
        batch, length, width = x.shape
        parts = self.mix(self.before(x)).view(batch, length, 3, self.heads, int(width / self.heads))
        query, key, value = parts.permute(2, 0, 3, 1, 4).unbind()
        weights = (query @ key.transpose(-1, -2) / math.sqrt(key.shape[-1])).softmax(-1)
        x = x + self.join((weights @ value).transpose(1, 2).flatten(2))
        return x + self.down(self.up(self.between(x)).relu())


class Encoder(nn.Module):
    def __init__(self, width, depth):
        super().__init__()
        self.tokens = nn.Embedding(_VOCABULARY, width)
        self.blocks = nn.Sequential(*(Block(width) for _ in range(depth)))

    def forward(self, ids):
        return self.blocks(self.tokens(ids))


def _saved_onnx(model, args):
    with tempfile.TemporaryDirectory() as folder:
        traceready.capture(model, args, "onnx", f=(file := Path(folder, "model.onnx")))
        traceready.verify(model, file, args).raise_on_failure()


def _verified(model, args):
    traceready.verify(model, traceready.prepare(model, args), args).raise_on_failure()


CALLS = {
    "stock_export": lambda m, args: torch.export.export(m, args, dynamic_shapes=_DYNAMIC),
    "prepare": traceready.prepare,
    "capture": traceready.capture,
    "stock_onnx": lambda m, args: torch.onnx.export(
        m, args, dynamic_shapes=_DYNAMIC, verbose=False
    ),
    "onnx": lambda m, args: traceready.capture(m, args, "onnx"),
    "verify": _verified,
    "saved_onnx": _saved_onnx,
}


def _bytes(name):
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) * 1024 for line in lines if line.startswith(name))


def measure(size, call):
    """The seconds, and the extra peak memory in bytes and as a multiple of the weights."""
    warnings.simplefilter("ignore")
    torch.manual_seed(0)
    args = (torch.randint(_VOCABULARY, (2, 8)),)
    CALLS[call](Encoder(*SIZES["tiny"]).eval(), args)
    model = Encoder(*SIZES[size]).eval()
    weights = sum(weight.nbytes for weight in model.parameters())
    held, start = _bytes("VmRSS"), time.perf_counter()
    CALLS[call](model, args)
    seconds, extra = time.perf_counter() - start, _bytes("VmHWM") - held
    return {"seconds": round(seconds, 1), "MB": extra // 10**6, "times": round(extra / weights, 2)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", default="7M,100M", help=", ".join(SIZES))
    parser.add_argument("--calls", default=",".join([*CALLS][:-1]), help=", ".join(CALLS))
    options = parser.parse_args()
    cells = [(s, c) for s in options.sizes.split(",") for c in options.calls.split(",")]
    if len(cells) == 1:
        print(*cells[0], json.dumps(measure(*cells[0])))
        return
    for size, call in cells:
        subprocess.run([sys.executable, __file__, "--sizes", size, "--calls", call], check=False)


if __name__ == "__main__":
    main()

"""A small package on disk, whose model needs its neighbours and imports one of them late."""

NET = """
import torch
from torch import nn
from .helpers import flatten

class Net(nn.Module):
    def __init__(self, width=4):
        super().__init__()
        self.fc = nn.Linear(width, width)

    def forward(self, x):
        from shop.late import GAIN
        print("chatter")
        return flatten(self.fc(x)) * GAIN
"""
FROZEN = "def flatten(x):\n    return x.reshape(len(x), -1)\n"
FIXED = "def flatten(x):\n    return x.reshape(x.shape[0], -1)\n"


def package(folder, helpers=FIXED, gain=2):
    folder.mkdir(parents=True, exist_ok=True)
    files = {"__init__": "", "net": NET, "helpers": helpers, "late": f"GAIN = {gain}\n"}
    for name, text in files.items():
        (folder / f"{name}.py").write_text(text)
    return folder

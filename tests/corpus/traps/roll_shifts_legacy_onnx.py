"""The TorchScript ONNX exporter needs constants for several shifts."""
# expect: shape-int-cast unsafe

import io

import torch
from torch import nn


class M(nn.Module):
    def forward(self, x):
        return torch.roll(x, shifts=(int(x.shape[2] / 2), 1), dims=(2, 3))


def observe():
    file = io.BytesIO()
    torch.onnx.export(
        M(),
        (torch.ones(2, 3, 8, 8),),
        file,
        dynamo=False,
        input_names=["x"],
        dynamic_axes={"x": [0]},
    )
    return bool(file.getvalue())

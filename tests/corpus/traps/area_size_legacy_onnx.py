"""The TorchScript ONNX exporter needs a constant size for `area`."""
# expect: shape-int-cast unsafe

import io

import torch
import torch.nn.functional as F
from torch import nn


class M(nn.Module):
    def forward(self, x):
        return F.interpolate(x, size=(int(x.shape[2] / 2), 4), mode="area")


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

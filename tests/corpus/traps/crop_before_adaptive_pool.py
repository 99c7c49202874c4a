"""The TorchScript ONNX exporter has to know the sizes that an adaptive pool gets."""
# expect: shape-int-cast unsafe

import io

import torch
from torch import nn


class M(nn.Module):
    def __init__(self):
        super().__init__()
        self.pool = nn.AdaptiveAvgPool2d(2)

    def forward(self, x):
        return self.pool(x[:, :, : int(x.shape[2] / 2)])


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

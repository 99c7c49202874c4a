"""The TorchScript ONNX exporter needs the shape of a convolution's kernel."""
# expect: shape-int-cast unsafe

import torch
import torch.nn.functional as F
from torch import nn


class M(nn.Module):
    def forward(self, x):
        kernel = x.mean(1).view(1, int(x.shape[0]) // 2 * 2, 4)
        return F.conv1d(x[:, :2], kernel)


def observe():
    import io

    file = io.BytesIO()
    torch.onnx.export(
        M(), (torch.ones(2, 3, 4),), file, dynamo=False, input_names=["x"], dynamic_axes={"x": [0]}
    )
    return bool(file.getvalue())

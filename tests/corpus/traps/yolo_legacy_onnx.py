"""YOLOv5's decode under the TorchScript ONNX exporter."""
# expect: slice-assignment safe

import torch
from torch import nn


class M(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(3, 6, 1)

    def forward(self, x):
        y = self.conv(x).permute(0, 2, 3, 1).contiguous().sigmoid()
        y[..., 0:2] = (y[..., 0:2] * 2.0 - 0.5) * 8
        y[..., 2:4] = (y[..., 2:4] * 2) ** 2 * 16
        return y


def legacy_onnx(model, x, dynamic=False):
    import io

    import onnxruntime

    file = io.BytesIO()
    axes = {"x": {0: "batch"}} if dynamic else None
    torch.onnx.export(model.eval(), (x,), file, dynamo=False, input_names=["x"], dynamic_axes=axes)
    out = onnxruntime.InferenceSession(file.getvalue()).run(None, {"x": x.numpy()})[0]
    return torch.from_numpy(out).round(decimals=3)


def observe():
    return legacy_onnx(M(), torch.randn(1, 3, 2, 2))

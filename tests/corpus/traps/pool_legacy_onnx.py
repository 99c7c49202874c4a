"""An int() kernel, written so for the TorchScript ONNX exporter, still exports."""
# expect: shape-int-cast unsafe
# the assumption holds here

import torch
import torch.nn.functional as F
from torch import nn


class M(nn.Module):
    def forward(self, x):
        return F.avg_pool2d(x, kernel_size=int(x.size(3))).flatten(1)


def legacy_onnx(model, x, dynamic=False):
    import io

    import onnxruntime

    file = io.BytesIO()
    axes = {"x": {0: "batch"}} if dynamic else None
    torch.onnx.export(model.eval(), (x,), file, dynamo=False, input_names=["x"], dynamic_axes=axes)
    out = onnxruntime.InferenceSession(file.getvalue()).run(None, {"x": x.numpy()})[0]
    return torch.from_numpy(out).round(decimals=3)


def observe():
    return legacy_onnx(M(), torch.randn(2, 3, 4, 4), dynamic=True)

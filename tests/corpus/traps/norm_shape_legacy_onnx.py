"""The TorchScript ONNX exporter needs a norm's shape as a constant."""
# expect: shape-int-cast unsafe

import torch
import torch.nn.functional as F
from torch import nn


class M(nn.Module):
    def forward(self, x):
        return F.layer_norm(x, (int(x.shape[1]),))


def observe():
    import io

    file = io.BytesIO()
    torch.onnx.export(
        M(), (torch.ones(2, 4),), file, dynamo=False, input_names=["x"], dynamic_axes={"x": [0, 1]}
    )
    return bool(file.getvalue())

"""A stable sort, which torch's exporter lacks. ONNX's `TopK` keeps equal values in their order."""

from typing import Any

import torch
from onnxscript import opset18


def _stable_sort(
    self: Any, stable: bool | None = None, dim: int = -1, descending: bool = False
) -> tuple[Any, Any]:
    op: Any = opset18
    if not len(self.shape):
        return op.Identity(self), op.Constant(value_int=0)
    axis = dim % len(self.shape)
    length = op.Shape(self, start=axis, end=axis + 1)
    values, indices = op.TopK(self, length, axis=axis, largest=descending, sorted=True)
    return values, indices


TRANSLATIONS = {torch.ops.aten.sort.stable: _stable_sort}

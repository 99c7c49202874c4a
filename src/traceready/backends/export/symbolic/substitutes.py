"""Exact replacements for operators that ONNX cannot express, mostly at a dynamic size."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F

aten = torch.ops.aten

_MAX_POOLS = (F.adaptive_max_pool1d, F.adaptive_max_pool2d, F.adaptive_max_pool3d)


def _roll(tensor: torch.Tensor, shifts: Sequence[Any], dims: Sequence[int] = ()) -> Any:
    """`roll` by an amount that follows from a size."""
    if not dims or not any(isinstance(shift, torch.SymInt) for shift in shifts):
        return None
    for shift, dim in zip(shifts, dims, strict=True):
        size = tensor.shape[dim]
        index = torch.arange(size, device=tensor.device) - shift % size
        tensor = tensor.index_select(dim, torch.where(index < 0, index + size, index))
    return tensor


def adaptive_pool(tensor: torch.Tensor, grid: Sequence[Any], is_max: bool) -> Any:
    """Pool one axis after another. Cell `i` of `m` covers `floor(i * n / m)` to `ceil(...)`."""
    if not any(isinstance(n, torch.SymInt) for n in (*tensor.shape[-len(grid) :], *grid)):
        return None
    result = tensor
    for dim, cells in enumerate(grid, tensor.dim() - len(grid)):
        size = tensor.shape[dim]
        if type(cells) is int and cells == 1:
            result = result.amax(dim, keepdim=True) if is_max else result.mean(dim, keepdim=True)
            continue
        count = torch.full((), cells, dtype=torch.int64, device=tensor.device)
        steps = torch.arange(cells, device=tensor.device)[:, None] * size
        starts, ends = steps // count, (steps + size + count - 1) // count
        index = starts + torch.arange((size + cells - 1) // cells + 1, device=tensor.device)
        windows = result.movedim(dim, -1).index_select(-1, torch.minimum(index, ends - 1).flatten())
        windows = windows.unflatten(-1, index.shape)
        if is_max:  # A repeat of the last element changes no maximum.
            pooled = windows.amax(-1)
        else:
            pooled = torch.where(index < ends, windows, 0).sum(-1) / (ends - starts)[:, 0]
        result = pooled.movedim(-1, dim)
    return result.contiguous()


def _layer_norm(tensor: torch.Tensor, features: Sequence[Any], *options: Any) -> Any:
    """ONNX Runtime refuses a norm over no features, which a narrow model may have."""
    return tensor.clone() if any(type(n) is int and not n for n in features) else None


ALWAYS: dict[Any, Callable[..., Any]] = {aten.roll.default: _roll}
"""For each operator, a function that gives its result, or None if it needs no replacement."""

FOR_ONNX = ALWAYS | {aten.layer_norm.default: _layer_norm}
FOR_ONNX |= {
    getattr(aten, f"adaptive_avg_pool{rank}d").default: partial(adaptive_pool, is_max=False)
    for rank in (1, 2, 3)
}


def grid_of_max_pool(function: Any, args: Any, kwargs: Any) -> list[Any] | None:
    """For a call of `F.adaptive_max_pool2d` or its kind, unless the indices are wanted.

    Its operator takes only plain numbers, so the call has to be replaced before it gets there.
    """
    if function not in _MAX_POOLS or len(args) != 2 or any(kwargs.values()):
        return None
    (tensor, grid), rank = args, _MAX_POOLS.index(function) + 1
    pairs = zip(
        grid if isinstance(grid, Sequence) else [grid] * rank, tensor.shape[-rank:], strict=True
    )
    return [size if cells is None else cells for cells, size in pairs]

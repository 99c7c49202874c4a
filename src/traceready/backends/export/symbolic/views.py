"""Fake slices and views, whose shapes hold at every size. torch's hold near the example only."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch

from traceready.backends.export.symbolic import private
from traceready.backends.export.symbolic.private import formula_of, is_from_shapes
from traceready.backends.export.symbolic.sizes import Sizes
from traceready.backends.export.symbolic.tables import table_of

aten = torch.ops.aten


def views_kept_general(sizes: Sizes, has_layouts: bool = True) -> Any:
    """A context in which fake tensors use the functions below."""
    functions: dict[Any, Callable[..., Any]] = {
        aten.slice.Tensor: _sliced,
        aten.view.default: _viewed if has_layouts else _reshaped,
        aten._unsafe_view.default: _viewed,
    }
    return private.shapes_by(sizes.fakes, {op: partial(f, sizes) for op, f in functions.items()})


def _are_symbolic(tensor: torch.Tensor, *numbers: Any) -> bool:
    formulas = [formula_of(number) for number in numbers if number is not None]
    is_static = all(formula.is_Integer for formula in formulas)
    return private.is_plain_fake(tensor) and not is_static and all(map(is_from_shapes, formulas))


def _viewed(sizes: Sizes, torchs_way: Callable[[], Any], tensor: Any, size: Sequence[Any]) -> Any:
    """torch would take a length of the input for one that is equal to it in the example."""
    shape = list(size)
    free = [at for at, length in enumerate(shape) if private.example_of(length) == -1]
    if not _are_symbolic(tensor, *tensor.shape, *shape) or len(free) > 1:
        return torchs_way()
    count, rest = tensor.numel(), math.prod(n for at, n in enumerate(shape) if at not in free)
    if free and private.example_of(rest) and type(shape[free[0]]) is int:
        shape[free[0]] = _as_plain(count // rest)
    if min(map(private.example_of, shape), default=0) <= 0 or math.prod(shape) != count:
        return torchs_way()
    if tensor.is_contiguous():
        strides = [math.prod(shape[at + 1 :]) for at in range(len(shape))]
    else:
        strides = torchs_way().stride()
    with sizes.as_in_the_example():
        return tensor.as_strided(shape, strides, tensor.storage_offset())


def _reshaped(sizes: Sizes, torchs_way: Callable[[], Any], tensor: Any, size: Sequence[Any]) -> Any:
    """The exporter's passes can disagree on the layout that attention gives. ONNX has none."""
    try:
        return _viewed(sizes, torchs_way, tensor, size)
    except ValueError:
        return tensor.new_empty(tensor.shape).view(size)


def _sliced(
    sizes: Sizes,
    torchs_way: Callable[[], Any],
    tensor: Any,
    dim: int = 0,
    start: Any = None,
    end: Any = None,
    step: Any = 1,
) -> Any:
    """torch would guard that each bound lies on the same side of the end."""
    is_usual = -tensor.dim() <= dim < tensor.dim() and type(step) is int and step > 0
    if not is_usual or not _are_symbolic(tensor, size := tensor.shape[dim], start, end):
        return torchs_way()
    first = 0 if start is None else _clamped(start, size, sizes)
    last = size if end is None else _clamped(end, size, sizes)
    shape, strides = list(tensor.shape), list(tensor.stride())
    shape[dim] = _as_plain((torch.sym_max(last - first, 0) + step - 1) // step)
    offset = tensor.storage_offset() + first * strides[dim]
    strides[dim] *= step
    with sizes.as_in_the_example():
        return tensor.as_strided(shape, strides, offset)


def _clamped(index: Any, size: Any, sizes: Sizes) -> Any:
    formula = formula_of(index)
    if formula.is_Integer and abs(formula) >= 2**62:
        return size if formula > 0 else 0
    is_negative = sizes.known.decide(formula < 0)
    if is_negative is None:
        index = index + size * torch.sym_min(torch.sym_max(-index, 0), 1)
    elif is_negative:
        index = index + size
    elif not formula.is_Integer and _grows(formula_of(size - index)) and index <= size:
        return index  # Only a small input fails that guard, and a `min` would be hard to use.
    return torch.sym_min(torch.sym_max(index, 0), size)


def _grows(formula: Any) -> bool:
    table = table_of(formula) if len(formula.free_symbols) == 1 else None
    return bool(table and table.slope > 0)


def _as_plain(number: Any) -> Any:
    formula = formula_of(number)
    return int(formula) if formula.is_Integer else number

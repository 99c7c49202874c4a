"""Say of a live object what the analysis would like to know about it."""

from typing import Any

import numpy
import torch
from torch import nn

from traceready.analysis.values import NONE, Kind, Traced, Value, join, sequence, sequence_of

_MAX_ITEMS, _MAX_READ, _MAX_DEPTH = 8, 64, 3
_OTHER = Value(Kind.MIXED)  # Of no kind that the analysis knows, which is more than "unknown".
_PLAIN = {bool: Value(Kind.BOOL), str: Value(Kind.STR), type(None): NONE}


def describe(value: Any, depth: int = 0) -> Value:
    kind = type(value)
    if kind in _PLAIN:
        return _PLAIN[kind]
    if kind is int or kind is float:
        return Value(Kind.INT if kind is int else Kind.FLOAT, natural=value >= 0)
    if isinstance(value, torch.Tensor):
        traced = Traced.FX if isinstance(value, nn.Parameter) else Traced.NO
        return Value(Kind.TENSOR, traced, has_axis=value.dim() > 0)
    if isinstance(value, nn.Module):
        is_layer = getattr(nn, kind.__name__, None) is kind
        return Value(Kind.MODULE, cls=f"torch.nn.{kind.__name__}" if is_layer else None)
    if isinstance(value, numpy.integer):
        return Value(Kind.NUMPY_INT, natural=bool(value >= 0))
    if isinstance(value, numpy.ndarray | numpy.generic):
        return Value(Kind.NUMPY)
    if kind is torch.Size:
        return Value(Kind.SHAPE)
    if kind in (tuple, list) and depth < _MAX_DEPTH:
        container = Kind.TUPLE if kind is tuple else Kind.LIST
        items = [describe(item, depth + 1) for item in value[:_MAX_READ]]
        if len(items) > _MAX_ITEMS:
            return sequence_of(container, join(items))
        return sequence(container, items)
    return _OTHER


def note(table: dict[str, Value], name: str, value: Any) -> None:
    """Widen what `table` says of `name`, so that it covers `value` too."""
    new = describe(value)
    old = table.setdefault(name, new)
    if old != new:
        table[name] = join([old, new])

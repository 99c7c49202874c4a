"""Which axes of which inputs may change size."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import torch
from torch import nn
from torch.export import Dim

from traceready.errors import TracereadyError
from traceready.runtime.call import Axis, Call, positional_names

Axes = Mapping[str, Iterable[int]]
"""Axes by tensor name: `{"x": (0, 2, 3)}`, or with a `Dim` for each, `{"x": {0: Dim("n")}}`."""

Dims = dict[str, dict[int, Any]]


def as_dims(axes: Axes, call: Call) -> Dims:
    """Check `axes` against the call, and give each a `torch.export.Dim`."""
    tensors = call.tensors
    dims: Dims = {}
    for name, listed in axes.items():
        if name not in tensors:
            raise TracereadyError(f"no tensor input is named {name!r}: there is {call}")
        rank = tensors[name].dim()
        if not isinstance(listed, Iterable):
            raise TracereadyError(f"the axes of {name} must be a list, got {listed!r}")
        for axis in listed:
            if not isinstance(axis, int) or not -rank <= axis < rank:
                raise TracereadyError(f"{name} has {rank} axes, and no axis {axis!r}")
            dim = listed[axis] if isinstance(listed, Mapping) else Dim.AUTO
            dims.setdefault(name, {})[axis % rank] = dim
    return dims


def declared_axes(model: nn.Module, call: Call, dynamic_shapes: Any) -> Dims:
    """Read `dynamic_shapes` in any form that `torch.export.export` takes."""
    if hasattr(dynamic_shapes, "dynamic_shapes"):  # ShapesCollection and AdditionalInputs
        dynamic_shapes = dynamic_shapes.dynamic_shapes(model, call.args, call.kwargs)
    arguments = call.arguments
    try:
        if isinstance(dynamic_shapes, Mapping):
            specs = _spread_variadic(dynamic_shapes, model, call)
        else:
            specs = dict(zip(arguments, dynamic_shapes, strict=True))
        found = [pair for name in specs for pair in _walk(name, arguments[name], specs[name])]
    except (KeyError, IndexError, TypeError, ValueError) as error:
        raise TracereadyError(
            f"dynamic_shapes does not match the arguments ({', '.join(arguments)}): {error!r}"
        ) from None
    return as_dims(dict(found), call)


def _spread_variadic(specs: Mapping[str, Any], model: nn.Module, call: Call) -> dict[str, Any]:
    """Give the entries for `*args` and `**kwargs` the names that they have in `call`."""
    extra = call.positions[len(positional_names(model)) :]
    spread = {}
    for name, spec in specs.items():
        if name in call.arguments:
            spread[name] = spec
        elif isinstance(spec, Mapping) and set(spec) <= set(call.kwargs):
            spread.update(spec)
        elif extra and isinstance(spec, tuple | list):
            spread.update(zip(extra, spec, strict=True))
        else:
            raise KeyError(name)
    return spread


def _walk(name: str, value: Any, spec: Any) -> Iterator[tuple[str, dict[int, Any]]]:
    if spec is None:
        return
    entries = spec.items() if isinstance(spec, Mapping) else enumerate(spec)
    if isinstance(value, torch.Tensor):
        yield name, {axis: dim for axis, dim in entries if _varies(dim)}
        return
    for key, inner in entries:
        step = f".{value._fields[key]}" if hasattr(value, "_fields") else f"[{key!r}]"
        yield from _walk(name + step, value[key], inner)


def _varies(dim: Any) -> bool:
    return not (dim is None or isinstance(dim, int) or dim == Dim.STATIC)


def allows(dims: Dims, sizes: Mapping[Axis, int]) -> bool:
    """Whether the sizes keep to the range of each `Dim`, and to the ties between them."""
    roots: dict[str, float] = {}
    for name, axes in dims.items():
        for axis, dim in axes.items():
            size = sizes[name, axis]
            if not (dim.min or 0) <= size <= (size if dim.max is None else dim.max):
                return False
            if not hasattr(dim, "__name__"):  # Dim.AUTO and Dim.DYNAMIC are tied to nothing.
                continue
            line = getattr(dim, "fn", lambda root: root)  # A derived Dim is linear in its root.
            root = (size - line(0)) / (line(1) - line(0))
            owner: Any = getattr(dim, "root", dim)
            if root % 1 or roots.setdefault(owner.__name__, root) != root:
                return False
    return True

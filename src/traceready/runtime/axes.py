"""Which axes of which inputs may change size."""

import dataclasses
import inspect
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import torch
from torch import nn
from torch.export import Dim

from traceready.errors import TracereadyError
from traceready.runtime.call import VALUE, Axis, Call, positional_names
from traceready.runtime.containers import is_object, opened
from traceready.runtime.private import flatten

Axes = Mapping[str, Iterable[int]]
"""Axes by tensor name: `{"x": (0, 2)}`, or with a `Dim` or a name for each: `{"x": {0: "n"}}`."""

Dims = dict[str, dict[int, Any]]


class Label:
    """An axis that a string names. As for `torch.onnx.export`, it is `Dim.DYNAMIC`."""

    min = max = None

    def __init__(self, name: str) -> None:
        self.__name__ = name

    def __repr__(self) -> str:
        return repr(self.__name__)


def as_dims(axes: Axes, call: Call) -> Dims:
    """Check `axes` against the call, and give each a `torch.export.Dim`."""
    leaves = call.leaves
    dims: Dims = {}
    for name, listed in axes.items():
        leaf = leaves.get(name)
        if not isinstance(leaf, torch.Tensor) and type(leaf) is not int:
            raise TracereadyError(f"no tensor input is named {name!r}: there is {call}")
        if not isinstance(listed, Iterable):
            raise TracereadyError(f"the axes of {name} must be a list, got {listed!r}")
        rank = leaf.dim() if isinstance(leaf, torch.Tensor) else 1
        for axis in listed:
            if not isinstance(axis, int) or not -rank <= axis < rank:
                raise TracereadyError(f"{name} has {rank} axes, and no axis {axis!r}")
            dim = listed[axis] if isinstance(listed, Mapping) else Dim.AUTO
            dim = Label(dim) if isinstance(dim, str) else dim
            if not hasattr(dim, "max"):
                raise TracereadyError(f"axis {axis} of {name} needs a Dim or a name, got {dim!r}")
            dims.setdefault(name, {})[VALUE if type(leaf) is int else axis % rank] = dim
    return dims


def declared_axes(model: nn.Module, call: Call, dynamic_shapes: Any) -> Dims:
    """Read `dynamic_shapes` in any form that `torch.export.export` or `torch.onnx.export` takes."""
    if isinstance(dynamic_shapes, torch.export.ShapesCollection):
        specs = {name: dynamic_shapes[tensor] for name, tensor in call.tensors.items()}
        found = [pair for n, t in call.tensors.items() for pair in _walk(n, t, specs[n])]
        return as_dims(dict(found), call)
    if hasattr(dynamic_shapes, "dynamic_shapes"):  # AdditionalInputs
        dynamic_shapes = dynamic_shapes.dynamic_shapes(model, call.args, call.kwargs)
    arguments = call.arguments
    try:
        if isinstance(dynamic_shapes, Mapping):
            specs = _spread_variadic(dynamic_shapes, model, call)
        else:
            specs = _by_position(dynamic_shapes, model, call)
        found = [pair for name in specs for pair in _walk(name, arguments[name], specs[name])]
    except (KeyError, IndexError, TypeError, ValueError, AttributeError) as error:
        raise TracereadyError(
            f"dynamic_shapes does not match the arguments ({', '.join(arguments)}): {error!r}"
        ) from None
    return as_dims(dict(found), call)


def _by_position(specs: Sequence[Any], model: nn.Module, call: Call) -> dict[str, Any]:
    """They are in the order of the signature, and `*args` and `**kwargs` have one entry each."""
    order: list[str] = []
    with suppress(KeyError, TypeError, ValueError):
        order = list(inspect.signature(model.forward).bind(*call.args, **call.kwargs).arguments)
        return _spread_variadic(dict(zip(order, specs, strict=True)), model, call)
    named = (name for name in order if name in call.arguments)
    return dict(zip(dict.fromkeys([*call.positions, *named, *call.kwargs]), specs, strict=True))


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
    if spec is None or (type(value) is int and not _varies(spec)):
        return
    if type(value) is int:
        yield name, {VALUE: spec}
        return
    if type(spec) is type(value) and is_object(value):
        spec = {step: getattr(spec, step[1:]) for step in _children(value)}
    entries = dict(spec if isinstance(spec, Mapping) else enumerate(spec))
    if isinstance(value, torch.Tensor):
        for axis, size in entries.items():
            if type(size) is int and size != value.shape[axis]:
                raise ValueError(f"axis {axis} of {name} is {value.shape[axis]}, and not {size}")
        yield name, {axis: dim for axis, dim in entries.items() if _varies(dim)}
        return
    children = _children(value)
    for key, inner in entries.items():
        steps = (step for step in (f"[{key!r}]", f".{key}", key) if step in children)
        step = next(steps, None) or list(children)[key]
        yield from _walk(name + step, children[step], inner)


def _children(value: Any) -> dict[str, Any]:
    """The parts of a container that a list of specs stands for, by their steps in a path."""
    if dataclasses.is_dataclass(value) and not isinstance(value, Mapping):
        fields = {f".{one.name}": getattr(value, one.name) for one in dataclasses.fields(value)}
        return {step: part for step, part in fields.items() if part is not None}
    if is_object(value) and any(leaf is value for _, leaf in flatten(value)[0]):
        values, shell = opened(value)
        return {f".{name}": part for name, part in zip(shell.missing, values, strict=True)}
    return dict(flatten(value, is_leaf=lambda part: part is not value)[0])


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

"""The arguments of one call of a model."""

import inspect
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from typing import Any, Self

import torch
from torch import nn

from traceready.errors import TracereadyError
from traceready.log import swallowing
from traceready.runtime.containers import take_apart
from traceready.runtime.copying import copy_value
from traceready.runtime.locations import enter

_POSITIONAL = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)
_MOST_SHOWN = 12

VALUE = -1
"""The axis of an int argument that may vary. Its value counts as a size."""


def positional_names(model: nn.Module) -> list[str]:
    """The names of the parameters of `forward` that can be given by position."""
    try:
        parameters = inspect.signature(model.forward).parameters.values()
    except (TypeError, ValueError, AttributeError):  # TorchScript has no Python signature.
        return []
    return [parameter.name for parameter in parameters if parameter.kind in _POSITIONAL]


@dataclass(frozen=True, eq=False)
class Call:
    """Positional and keyword arguments. Each tensor in them has a name: `x`, `batch['image']`."""

    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    positions: tuple[str, ...]
    """The parameter name of each of `args`."""
    numbers: tuple[str, ...] = ()
    """The ints among the leaves that may vary."""
    successors: tuple[tuple[str, str], ...] = ()
    """For each argument that is a cache, its name and the path of the next one in the result."""

    on_host: tuple[str, ...] = ()
    """The tensors that stay on the CPU wherever the model is, as the lengths of sequences do."""

    @classmethod
    def of(cls, model: nn.Module, args: Any, kwargs: Mapping[str, Any] | None = None) -> Self:
        """Name the arguments after `model.forward`.

        A lone tensor stands for a tuple of one, and a mapping for keyword arguments.
        """
        if not isinstance(model, nn.Module):
            raise TracereadyError(f"expected a torch.nn.Module, got {type(model).__name__}")
        if isinstance(args, torch.Tensor):
            args = (args,)
        if isinstance(args, Mapping) and kwargs is None:
            args, kwargs = (), args
        if not isinstance(args, tuple | list):
            raise TracereadyError(f"args must be a tuple of arguments, got {type(args).__name__}")
        if not isinstance(kwargs, Mapping | None):
            raise TracereadyError(f"kwargs must be a dict, got {type(kwargs).__name__}")
        known = positional_names(model)
        names = (known[i] if i < len(known) else f"args_{i}" for i in range(len(args)))
        call = cls(tuple(args), dict(kwargs or {}), tuple(names))
        if call.device_with(model).type != "cuda":
            return call
        return replace(call, on_host=tuple(n for n, t in call.tensors.items() if t.is_cpu))

    @property
    def arguments(self) -> dict[str, Any]:
        """Every argument by its name, the positional ones first."""
        return dict(zip(self.positions, self.args, strict=True)) | self.kwargs

    @property
    def leaves(self) -> dict[str, Any]:
        """Every value, tensor or not, with nested arguments taken apart."""
        arguments = self.arguments.items()
        return {name + path: leaf for name, one in arguments for path, leaf in take_apart(one)[0]}

    @property
    def tensors(self) -> dict[str, torch.Tensor]:
        return {name: leaf for name, leaf in self.leaves.items() if isinstance(leaf, torch.Tensor)}

    @cached_property
    def sizes(self) -> "dict[Axis, int]":
        """The size of every axis of every tensor, and the value of each of `numbers`.

        They are read once, so ask before a model has changed the arguments.
        """
        leaves = self.leaves
        shapes = ((name, t.shape) for name, t in leaves.items() if isinstance(t, torch.Tensor))
        sizes = {(name, i): size for name, shape in shapes for i, size in enumerate(shape)}
        return sizes | {(name, VALUE): leaves[name] for name in self.numbers if name in leaves}

    @property
    def shapes(self) -> "tuple[tuple[Axis, int], ...]":
        """`sizes` as a key."""
        return tuple(self.sizes.items())

    @property
    def device(self) -> torch.device:
        """Where the first tensor is that is not on the CPU."""
        return _device_of(self.tensors.values())

    def device_with(self, model: nn.Module) -> torch.device:
        """Where `model` computes on this call. It may move its inputs there itself."""
        return _device_of(chain(self.tensors.values(), model.parameters(), model.buffers()))

    def with_leaves(self, new: Mapping[str, Any]) -> Self:
        """The same call with the named leaves exchanged."""

        def rebuilt(name: str, value: Any) -> Any:
            leaves, rebuild = take_apart(value)
            return rebuild([new.get(name + path, leaf) for path, leaf in leaves])

        args = tuple(map(rebuilt, self.positions, self.args))
        return replace(self, args=args, kwargs={k: rebuilt(k, v) for k, v in self.kwargs.items()})

    def map(self, change: Callable[[torch.Tensor], torch.Tensor]) -> Self:
        return self.with_leaves({name: change(tensor) for name, tensor in self.tensors.items()})

    def to(self, device: torch.device) -> Self:
        moved = self.tensors.items()
        return self.with_leaves({n: t.to(device) for n, t in moved if n not in self.on_host})

    def clone(self) -> Self:
        """A copy that a model may change freely. Its tensors are detached."""
        return self.with_leaves({name: _cloned(leaf) for name, leaf in self.leaves.items()})

    def apply(self, function: Callable[..., Any]) -> Any:
        """Call `function` with these arguments."""
        return enter(function, *self.args, **self.kwargs)

    def __str__(self) -> str:
        return self._text

    @cached_property
    def _text(self) -> str:
        leaves = self.leaves
        texts = {n: shape_text(t.shape) for n, t in leaves.items() if isinstance(t, torch.Tensor)}
        texts |= {name: str(leaves[name]) for name in self.numbers if name in leaves}
        firsts: dict[tuple[str, str], str] = {}
        for name, text in texts.items():  # Of the many layers of a cache, one stands for all.
            firsts.setdefault((argument_of(name), text), name)
        shown = firsts.values() if len(texts) > _MOST_SHOWN else texts
        more = ", ..." if len(shown) < len(texts) else ""
        return ", ".join(f"{name}={texts[name]}" for name in shown) + more


Axis = tuple[str, int]
"""The name of a tensor in a call, and one of its axes."""

Resize = Callable[[Mapping[Axis, int]], Call | None]
"""Gives the example with fresh values and these sizes, or None if the model rejects it."""


def argument_of(path: str) -> str:
    """The argument that has a leaf: `batch` for `batch['image']`."""
    return path.partition(".")[0].partition("[")[0]


def as_name(path: str) -> str:
    """A path as a name: `batch['image'][0]` becomes `batch_image_0`."""
    return "_".join(re.findall(r"[^\W_]+", path))


def shape_text(shape: Any) -> str:
    """Write a shape as the command line takes it: `2x3x64x64`."""
    return "x".join(map(str, shape)) or "scalar"


def _device_of(tensors: Iterable[torch.Tensor]) -> torch.device:
    return next((tensor.device for tensor in tensors if not tensor.is_cpu), torch.device("cpu"))


def _cloned(leaf: Any) -> Any:
    if isinstance(leaf, torch.Tensor):
        return leaf.detach().clone()
    with swallowing("copying an argument, which is shared instead"):
        return copy_value(leaf)  # Such as an empty cache, which the model fills.
    return leaf

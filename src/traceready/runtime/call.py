"""The arguments of one call of a model."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import torch
from torch import nn

from traceready.errors import TracereadyError
from traceready.log import swallowing
from traceready.runtime.copying import copy_value
from traceready.runtime.locations import enter
from traceready.runtime.private import flatten

_POSITIONAL = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)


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

    @classmethod
    def of(cls, model: nn.Module, args: Any, kwargs: Mapping[str, Any] | None = None) -> Self:
        """Name the arguments after `model.forward`. A lone tensor stands for a tuple of one."""
        if not isinstance(model, nn.Module):
            raise TracereadyError(f"expected a torch.nn.Module, got {type(model).__name__}")
        if isinstance(args, torch.Tensor):
            args = (args,)
        if not isinstance(args, tuple | list):
            raise TracereadyError(f"args must be a tuple of arguments, got {type(args).__name__}")
        if not isinstance(kwargs, Mapping | None):
            raise TracereadyError(f"kwargs must be a dict, got {type(kwargs).__name__}")
        known = positional_names(model)
        names = (known[i] if i < len(known) else f"args_{i}" for i in range(len(args)))
        return cls(tuple(args), dict(kwargs or {}), tuple(names))

    @property
    def arguments(self) -> dict[str, Any]:
        """Every argument by its name, the positional ones first."""
        return dict(zip(self.positions, self.args, strict=True)) | self.kwargs

    @property
    def leaves(self) -> dict[str, Any]:
        """Every value, tensor or not, with nested arguments taken apart."""
        arguments = self.arguments.items()
        return {name + path: leaf for name, value in arguments for path, leaf in flatten(value)[0]}

    @property
    def tensors(self) -> dict[str, torch.Tensor]:
        return {name: leaf for name, leaf in self.leaves.items() if isinstance(leaf, torch.Tensor)}

    @property
    def sizes(self) -> "dict[Axis, int]":
        """The size of every axis of every tensor."""
        tensors = self.tensors.items()
        return {(name, i): size for name, tensor in tensors for i, size in enumerate(tensor.shape)}

    @property
    def device(self) -> torch.device:
        """Where the first tensor is."""
        return next((tensor.device for tensor in self.tensors.values()), torch.device("cpu"))

    def with_leaves(self, new: Mapping[str, Any]) -> Self:
        """The same call with the named leaves exchanged."""

        def rebuilt(name: str, value: Any) -> Any:
            leaves, rebuild = flatten(value)
            return rebuild([new.get(name + path, leaf) for path, leaf in leaves])

        args = tuple(map(rebuilt, self.positions, self.args))
        return replace(self, args=args, kwargs={k: rebuilt(k, v) for k, v in self.kwargs.items()})

    def map(self, change: Callable[[torch.Tensor], torch.Tensor]) -> Self:
        return self.with_leaves({name: change(tensor) for name, tensor in self.tensors.items()})

    def to(self, device: torch.device) -> Self:
        return self.map(lambda tensor: tensor.to(device))

    def clone(self) -> Self:
        """A copy that a model may change freely. Its tensors are detached."""
        return self.with_leaves({name: _cloned(leaf) for name, leaf in self.leaves.items()})

    def apply(self, function: Callable[..., Any]) -> Any:
        """Call `function` with these arguments."""
        return enter(function, *self.args, **self.kwargs)

    def __str__(self) -> str:
        return ", ".join(f"{name}={shape_text(t.shape)}" for name, t in self.tensors.items())


Axis = tuple[str, int]
"""The name of a tensor in a call, and one of its axes."""

Resize = Callable[[Mapping[Axis, int]], Call | None]
"""Gives the example with fresh values and these sizes, or None if the model rejects it."""


def shape_text(shape: Any) -> str:
    """Write a shape as the command line takes it: `2x3x64x64`."""
    return "x".join(map(str, shape)) or "scalar"


def _cloned(leaf: Any) -> Any:
    if isinstance(leaf, torch.Tensor):
        return leaf.detach().clone()
    with swallowing("copying an argument, which is shared instead"):
        return copy_value(leaf)  # Such as a cache object, which the model fills.
    return leaf

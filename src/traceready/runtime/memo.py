"""Teach `copy.deepcopy` the objects that it gets wrong in a model.

It leaves functions, methods of builtins and weak references tied to the original. It drops the
attributes of a Parameter, and parts weights that have one storage.
"""

import copy
import weakref
from collections import Counter
from contextlib import nullcontext
from types import CellType, FunctionType
from typing import Any

import torch
from torch import nn

from traceready.runtime.ownership import Ownership
from traceready.runtime.reachable import (
    BUILTIN_METHODS,
    PLAIN,
    captured,
    is_a,
    named,
    slots,
    storage_of,
)


class Memo(dict[int, Any]):
    """A memo for `deepcopy` that makes the copies of those objects when it is asked for them."""

    def __init__(self, ownership: Ownership, share_weights: bool) -> None:
        super().__init__(ownership.shared)
        self._shared, self._reached = ownership.shared, ownership.reached
        tensors = [value for value in ownership.reached if is_a(value, torch.Tensor)]
        self._users = Counter(filter(None, map(storage_of, tensors)))
        weights = [one for one in tensors if share_weights and isinstance(one, nn.Parameter)]
        self._kept = {storage_of(weight) or id(weight) for weight in weights}
        self._pending = {
            id(value): value
            for value in ownership.reached
            if type(value) not in PLAIN and id(value) not in self._shared
            if self._is_ours(value, ownership)
        }

    def _is_ours(self, value: Any, ownership: Ownership) -> bool:
        if is_a(value, torch.Tensor):
            is_stock = type(value).__deepcopy__ is nn.Parameter.__deepcopy__
            is_special = is_stock or not value.is_leaf or self._is_kept(value)
            return is_special and not nn.parameter.is_lazy(value)
        if type(value) is weakref.ref:
            return value() in ownership.held
        if is_a(value, *BUILTIN_METHODS):
            return value.__self__ in ownership.reached
        return is_a(value, FunctionType, CellType)

    def _is_kept(self, tensor: torch.Tensor) -> bool:
        return (storage_of(tensor) or id(tensor)) in self._kept

    def __contains__(self, key: object) -> bool:
        return key in self._pending or super().__contains__(key)

    def get(self, key: int, default: Any = None) -> Any:
        return self[key] if key in self else default  # noqa: SIM401

    def __missing__(self, key: int) -> Any:
        value = self._pending[key]
        if is_a(value, torch.Tensor):
            self._tensor(value)
        elif is_a(value, FunctionType):
            self._function(value)
        elif is_a(value, CellType):
            self[key] = CellType()
            for _, contents in captured(value):
                self[key].cell_contents = self._copy(contents)
        elif is_a(value, weakref.ref):
            self[key] = weakref.ref(self._copy(value()))
        else:
            self[key] = getattr(self._copy(value.__self__), value.__name__)
        return self[key]

    def _copy(self, value: Any) -> Any:
        return copy.deepcopy(value, self)

    def _tensor(self, tensor: torch.Tensor) -> None:
        twin = tensor.detach()
        is_subclass = is_a(tensor, nn.Parameter)
        if is_subclass and type(twin) is not torch.Tensor:
            twin = twin.as_subclass(torch.Tensor)
        if not self._is_kept(tensor):
            twin = self._copy(twin) if self._users[storage_of(tensor)] > 1 else twin.clone()
        if isinstance(tensor, nn.Parameter):  # The constructor of a subclass may take anything.
            cls = type(tensor) if is_subclass else nn.Parameter
            with torch.inference_mode() if twin.is_inference() else nullcontext():
                twin = nn.Parameter.__new__(cls, twin, tensor.requires_grad)
        self[id(tensor)] = twin
        for name, value in list(vars(tensor).items()):
            if name not in vars(twin):
                vars(twin)[name] = self._copy(value)
        for name, value in slots(tensor).items():
            setattr(twin, name, self._copy(value))

    def _function(self, function: FunctionType) -> None:
        reached = ((name, value) for name, value in named(function) if value in self._reached)
        own = {name: value for name, value in reached if id(value) not in self._shared}
        namespace = function.__globals__
        if own:  # With a `__name__`, Dynamo would read the globals of that module instead.
            namespace = {name: value for name, value in namespace.items() if name != "__name__"}
        closure = tuple(map(self._copy, function.__closure__ or ()))
        if super().__contains__(id(function)):  # Its closure leads back to it.
            return
        twin = self[id(function)] = FunctionType(function.__code__, namespace, closure=closure)
        for name in ("__module__", "__name__", "__qualname__", "__doc__", "__annotations__"):
            setattr(twin, name, getattr(function, name))
        for name in ("__defaults__", "__kwdefaults__", *vars(function)):
            setattr(twin, name, self._copy(getattr(function, name)))
        namespace.update({name: self._copy(value) for name, value in own.items()})

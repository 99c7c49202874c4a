"""Turn a model's state into inputs and outputs, for a target whose graphs keep none."""

import inspect
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import nn

from traceready.runtime import Call, as_dims, copy_model, declared_axes
from traceready.verification import Options
from traceready.verification.attributes import attributes_of, owner_of
from traceready.verification.behaviour import behaviour_of
from traceready.verification.setting import Setting

_WARM_UP = 2  # Export fixes a size of 0 or 1, at which a state that grows may start.


class _Pure(nn.Module):
    """Takes the state as one more argument, and returns the model's result and the next state."""

    def __init__(self, model: nn.Module, paths: dict[str, str], argument: str) -> None:
        super().__init__()
        self.model, self.paths, self.argument = copy_model(model), paths, argument
        self.training = model.training
        for path in paths.values():  # A tracer would record the update of a buffer.
            owner, name = owner_of(self.model, path)
            delattr(owner, name)
            setattr(owner, name, None)

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        given = kwargs.pop(self.argument)
        places = {key: owner_of(self.model, path) for key, path in self.paths.items()}
        try:
            for key, (owner, name) in places.items():
                setattr(owner, name, given[key].clone())
            result = self.model(*args, **kwargs)
            prefix = f"next_{self.argument}_"
            return result, {prefix + key: getattr(*at).clone() for key, at in places.items()}
        finally:
            for owner, name in places.values():
                setattr(owner, name, None)


class ExplicitState:
    """The models, example and options of `setting`, with the attributes at `paths` passed along."""

    def __init__(self, setting: Setting, paths: Sequence[str]) -> None:
        self._setting, self._example = setting, setting.example
        self._paths: dict[str, str] = {}
        for path in paths:
            self._paths[_free(re.sub(r"[^a-z0-9]+", "_", path.lower()), self._paths)] = path
        self._argument = _free("state", self._example.arguments)
        self.candidate = self._pure(setting.candidate)
        # A fix may have made a number a tensor. `prepare` has compared the two models.
        is_alike = are_tensors(setting.original, paths)
        self.original = self._pure(setting.original) if is_alike else self.candidate
        self._first = self._state_of(setting.candidate)
        later = copy_model(setting.candidate)
        for _ in range(_WARM_UP):
            behaviour_of(later, None, self._example, 0, False)
        self._later = self._state_of(later)
        self._grows = any(t.shape != self._first[key].shape for key, t in self._later.items())
        self.example = self._with(self._example, self._later)

    @property
    def caveat(self) -> str:
        inputs = ", ".join(f"{self._argument}_{key}" for key in self._paths)
        outputs = ", ".join(f"next_{self._argument}_{key}" for key in self._paths)
        paths = ", ".join(self._paths.values())
        return (
            f"the graph keeps no state, so it takes {inputs} and returns {outputs}. "
            f"Start from the model's {paths}, and feed each result back"
        )

    @property
    def options(self) -> Options:
        """A declared axis carries over to the state's axes of that size, and to those that grow."""
        options, original = self._setting.options, self._setting.original
        calls = [*self._setting.extra, *([self._example] if self._grows else [])]
        dynamic: Any = options.dynamic
        if options.dynamic_shapes is not None:
            dynamic = declared_axes(original, self._example, options.dynamic_shapes)
        if not isinstance(dynamic, str):
            dynamic = as_dims(dynamic, self._example)
            sizes = {self._example.sizes[name, axis] for name in dynamic for axis in dynamic[name]}
            for key, tensor in self._later.items():
                axes = [axis for axis, size in enumerate(tensor.shape) if size in sizes]
                dynamic[f"{self._argument}[{key!r}]"] = dict.fromkeys(axes, torch.export.Dim.AUTO)
        inputs = [self._with(call, self._first) for call in calls]
        return replace(
            options, dynamic=dynamic, dynamic_shapes=None, inputs=inputs, checkpoint=None
        )

    def _state_of(self, model: nn.Module) -> dict[str, torch.Tensor]:
        values = dict(attributes_of(model))
        return {key: values[path].detach().clone() for key, path in self._paths.items()}

    def _with(self, call: Call, state: dict[str, torch.Tensor]) -> Call:
        return replace(call, kwargs=call.kwargs | {self._argument: state})

    def _pure(self, model: nn.Module) -> nn.Module:
        """Export names the inputs after the parameters of `forward`, so those are the model's."""

        def forward(self: _Pure, *args: Any, **kwargs: Any) -> Any:
            return _Pure.forward(self, *args, **kwargs)

        names = ("self", *self._example.arguments, self._argument)
        kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
        signature = inspect.Signature([inspect.Parameter(name, kind) for name in names])
        vars(forward)["__signature__"] = signature
        pure: nn.Module = type(type(model).__name__, (_Pure,), {"forward": forward})(
            model, self._paths, self._argument
        )
        return pure


def are_tensors(model: nn.Module, paths: Sequence[str]) -> bool:
    """Whether each of these attributes is a tensor already, so that it can be an input."""
    values = dict(attributes_of(model))
    return all(isinstance(values.get(path), torch.Tensor) for path in paths)


def _free(name: str, taken: Any) -> str:
    name = name.strip("_")
    return name if name not in taken else _free(f"{name}_2", taken)

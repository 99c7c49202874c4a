"""What a prepared model keeps beside its fixed code, to help each tracer that enters it."""

import functools
import inspect
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from types import FunctionType, MethodType
from typing import Any, Self

import torch
from torch import nn

from traceready.preparation.draws import RULE, refusing_draws
from traceready.preparation.example import Example
from traceready.preparation.files import loaded_modules
from traceready.preparation.references import roots
from traceready.preparation.report import Changes, Note
from traceready.preparation.shadows import Origin, Shadows, origin_of, subclass
from traceready.preparation.tracebacks import is_read_for_a_call, noting_lines
from traceready.runtime import Location, copy_model, overridden
from traceready.runtime.backend import installed_backends
from traceready.runtime.functions import with_own_code
from traceready.runtime.locations import is_user_file
from traceready.runtime.threads import PROCESS_LOCK


@dataclass(eq=False)
class Adapter:
    """Helps one target's tracer through a prepared model. Eager calls never meet it."""

    preparation: "Preparation"
    target: str

    def members(self, base: type) -> dict[str, Any]:
        """Methods to add to the class of the whole model, which is a subclass of `base`."""
        return {}

    def forward(self, function: FunctionType, instance: nn.Module | None) -> Any:
        """What stands in for `forward` while this tracer runs, and None at any other time.

        `instance` is None if `forward` is read from the class.
        """

    def for_dynamo(self, function: FunctionType) -> FunctionType:
        """What Dynamo is given in place of `forward`. It traces that, and never asks `forward`."""
        return function

    def rehearsal(self, model: nn.Module) -> nn.Module:
        """A copy of `model` that has this adapter for its target, and a report that nobody reads.

        An adapter captures such copies to find out how the user's own capture should go.
        """
        real = self.preparation
        twin = Preparation(real.cls, real.shadows, real.example, Changes())
        twin.ignored, adapters = real.ignored, real.adapters | {self.target: self}
        twin.adapters = {name: replace(one, preparation=twin) for name, one in adapters.items()}
        copy = copy_model(model)
        copy.__class__ = twin.model_class = twin.subclass_of(type(model))
        return copy


class Preparation:
    """The example, the report and the adapters of one prepared model. Its copies share them."""

    def __init__(self, cls: type, shadows: Shadows, example: Example, changes: Changes) -> None:
        self.cls, self.shadows, self.example, self.changes = cls, shadows, example, changes
        self.adapters: dict[str, Adapter] = {}
        self.ignored: frozenset[str] = frozenset()
        """The rules that the user has left out."""

    def __deepcopy__(self, memo: Any) -> Self:
        return self

    def adapt_to(self, targets: Collection[str], ignored: Iterable[str]) -> Self:
        """Add the adapter of each of these targets."""
        self.ignored = frozenset(ignored)
        for backend in installed_backends():
            if backend.adapter and backend.name in targets:
                self.adapters[backend.name] = backend.adapter(self, backend.name)
        return self

    @functools.cached_property
    def model_class(self) -> type:
        """The class of the whole model: the user's class with the fixes and the adapters."""
        return self.subclass_of(self.shadows.of(self.cls))

    def subclass_of(self, parent: type) -> type:
        base, members = self.shadows.of(self.cls), dict[str, Any]()
        if isinstance(forward := inspect.getattr_static(base, "forward"), FunctionType):
            # Dynamo compiles `__get__` too, and allows only a few graphs for one code object.
            own = type("_Forward", (_Forward,), {"__get__": with_own_code(_Forward.__get__)})
            members["forward"] = own(self, forward)
        for adapter in self.adapters.values():
            members |= adapter.members(base)
        return subclass((parent,), members, Origin(self.cls, self.shadows, self))

    def without_frozen_draws(self, stand_in: Any, model: nn.Module | None) -> Any:
        """FX gives no model here. Its adapter compares the graph instead."""
        is_random = model is not None and model.training == self.example.random_in_training
        return refusing_draws(stand_in) if is_random and RULE not in self.ignored else stand_in

    def report_guard(self, claim: str, place: Location | None) -> None:
        """Tell the user that a graph holds only while `claim` does."""
        if place and (note := Note(place.path, place.line, "", claim)) not in self.changes.guards:
            self.changes.guards.append(note)

    @contextmanager
    def builtins_replaced(self, model: nn.Module, new: Mapping[str, Any]) -> Iterator[None]:
        """Shadow builtins in the model's files for the time of a capture, as `fx.wrap` does.

        This replaces our own `len` when captures nest, and keeps one that the user defined.
        """
        patches = self.shadows.patches
        functions = (f for f in patches.reached(roots(model)) if isinstance(f, FunctionType))
        homes = [f.__globals__ for f in functions if is_user_file(f.__code__.co_filename)]
        homes += [vars(m) for path, m in loaded_modules().items() if path in patches.revisions]
        with PROCESS_LOCK, ExitStack() as stack:
            for namespace in {id(home): home for home in homes}.values():
                free = {name: value for name, value in new.items() if _is_free(namespace, name)}
                stack.enter_context(overridden(namespace, **free))
            yield


def _is_free(namespace: dict[str, Any], name: str) -> bool:
    home = getattr(namespace.get(name), "__module__", None)
    return name not in namespace or str(home).startswith("traceready.")


def adapter_of(model: nn.Module, target: str) -> Adapter | None:
    """The adapter that a prepared model has for `target`, if it has one."""
    origin = origin_of(model)
    preparation: Preparation | None = origin and origin.preparation
    return preparation.adapters.get(target) if preparation else None


class _Forward:
    """Wraps `forward` for each tracer. Whoever else reads it gets the function itself."""

    def __init__(self, preparation: Preparation, function: FunctionType) -> None:
        self.preparation, self.function = preparation, function
        self.traced = function
        for adapter in preparation.adapters.values():
            self.traced = adapter.for_dynamo(self.traced)

    def __get__(self, instance: nn.Module | None, owner: type | None = None) -> Any:
        if torch.compiler.is_dynamo_compiling():  # It traces this method, and cannot bind one.
            return self.function if instance is None else functools.partial(self.traced, instance)
        function = self.function
        for adapter in self.preparation.adapters.values():
            if (stand_in := adapter.forward(function, instance)) is not None:
                function = self.preparation.without_frozen_draws(stand_in, instance)
                break
        if is_read_for_a_call():
            function = noting_lines(function, self.preparation.shadows.patches.revisions)
        return function if instance is None else MethodType(function, instance)

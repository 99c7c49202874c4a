"""Subclasses that carry the fixed methods, so that the user's own classes stay as they are.

The shadows mirror the hierarchy: `Leaf'(Leaf, Base')` resolves in the order Leaf', Leaf, Base',
Base, so `super()` finds the fixed code from old and new methods alike.
"""

import ast
import functools
import inspect
import sys
from abc import ABCMeta
from collections.abc import Callable, Container
from types import CellType
from typing import Any, NamedTuple, Self

from torch import nn

from traceready import stored
from traceready.analysis.scopes import Class
from traceready.preparation.constructors import Assignment, carry_out, new_assignments
from traceready.preparation.files import own_functions
from traceready.preparation.patches import Patches
from traceready.preparation.references import CALLABLES, holders, slots
from traceready.preparation.revision import Revision
from traceready.runtime.backend import installed_backends
from traceready.runtime.private import CONVERSION_METHOD

_ORIGIN = "__traceready__"


class Origin(NamedTuple):
    """What a shadow class stands for, and how to make it again in another process."""

    cls: type
    shadows: "Shadows"
    preparation: Any = None
    """The `Preparation`, which only the class of the whole model has."""


class _Source(NamedTuple):
    revision: Revision
    old: Class
    new: Class
    namespace: dict[str, Any]

    @property
    def assignments(self) -> list[Assignment]:
        new = self.new.methods.get("__init__")
        return new_assignments(self.old.methods.get("__init__"), new) if new else []


def origin_of(value: object) -> Origin | None:
    origin: Origin | None = vars(type(value)).get(_ORIGIN)
    return origin


class Shadows:
    """Makes the shadow of each class that one set of patches touches."""

    def __init__(self, patches: Patches) -> None:
        self.patches = patches
        self._classes: dict[type, type] = {}
        self._sources: dict[type, _Source | None] = {}

    def __deepcopy__(self, memo: Any) -> Self:
        return self

    def install(self, model: nn.Module, model_class: type, shared: Container[int]) -> None:
        """Turn `model`, which must be a copy, into the fixed model, of `model_class`.

        `shared` has the ids of what the original holds too, which must stay as it is.
        """
        backends = list(installed_backends())
        for holder in holders(model, shared):
            if any(backend.recognises(holder) for backend in backends):
                continue  # A graph has a class of its own, which torch has generated.
            for source in filter(None, map(self._source, reversed(type(holder).__mro__))):
                evaluate = self._evaluator(source)
                for assignment in source.assignments:
                    carry_out(assignment, source.new.methods["__init__"], holder, evaluate)
            holds_twins = _exchange(holder, self.patches.twin, shared)
            if holder is model:
                holder.__class__ = model_class
            elif holds_twins or self.of(type(holder)) is not type(holder):
                holder.__class__ = self.for_instance(type(holder))

    def for_instance(self, cls: type) -> type:
        """The shadow of a class, even an untouched one: it lets an instance pickle its twins."""
        if self.of(cls) is cls:
            self._classes[cls] = subclass((cls,), {}, Origin(cls, self))
        return self._classes[cls]

    def of(self, cls: type) -> type:
        """The shadow of a class: the class itself if no fix touches it or its bases."""
        if cls not in self._classes:
            bases = [shadow for base in cls.__bases__ if (shadow := self.of(base)) is not base]
            members = self._members(cls, bases)
            self._classes[cls] = cls
            if members or bases:
                self._classes[cls] = subclass((cls, *bases), members, Origin(cls, self))
        return self._classes[cls]

    def _source(self, cls: type) -> _Source | None:
        if cls not in self._sources:
            self._sources[cls] = None
            for revision in self.patches.revisions.values():
                if old := revision.file.class_of(cls):
                    path = revision.file.path
                    own = [f for f in own_functions(cls) if f.__code__.co_filename == path]
                    namespace = own[0].__globals__ if own else vars(sys.modules[cls.__module__])
                    self._sources[cls] = _Source(revision, old, revision.cls(old), namespace)
        return self._sources[cls]

    def _evaluator(self, source: _Source) -> Callable[..., Any]:
        evaluate = self.patches.evaluate
        return functools.partial(evaluate, revision=source.revision, namespace=source.namespace)

    def _members(self, cls: type, bases: list[type]) -> dict[str, Any]:
        callables = {k: v for k, v in vars(cls).items() if isinstance(v, CALLABLES)}
        twins = {name: self.patches.twin(value) for name, value in callables.items()}
        members = {name: twin for name, twin in twins.items() if twin is not callables[name]}
        annotations = {k: v for base in bases for k, v in inspect.get_annotations(base).items()}
        if (source := self._source(cls)) and source.new is not source.old:
            members |= self._additions(cls, source, annotations)
        if annotations:
            members["__annotations__"] = annotations
        return members

    def _additions(self, cls: type, source: _Source, annotations: dict[str, Any]) -> dict[str, Any]:
        """The methods and class variables that the fixes added. New types go into `annotations`."""
        revision, old, new, namespace = source
        members, evaluate = {}, self._evaluator(source)
        for name in new.methods.keys() - old.methods.keys():
            cells = {"__class__": CellType(cls)}
            members[name] = self.patches.define(new.methods[name], revision, namespace, cells)
        for name, statement in new.variables.items():
            if name in old.variables and ast.dump(old.variables[name]) == ast.dump(statement):
                continue
            if statement.value:
                members[name] = evaluate(statement.value)
            if isinstance(statement, ast.AnnAssign):
                annotations[name] = evaluate(statement.annotation)
        if buffers := [one.name for one in source.assignments if one.is_buffer]:
            members[CONVERSION_METHOD] = _keeping_values(buffers, lambda: self.of(cls))
        return members


def _keeping_values(names: list[str], shadow: Callable[[], Any]) -> Callable[..., Any]:
    """A method for `Module.to` that moves the named buffers, and never casts them."""

    def convert(self: nn.Module, *args: Any, **kwargs: Any) -> Any:
        kept = {name: b for name, b in self.named_buffers("", False, False) if name in names}
        result = getattr(super(shadow(), self), CONVERSION_METHOD)(*args, **kwargs)
        for name, before in kept.items():
            if not before.is_meta:
                setattr(self, name, before.to(getattr(self, name).device))
        return result

    return convert


def subclass(bases: tuple[type, ...], members: dict[str, Any], origin: Origin) -> type:
    """A class that passes for `origin.cls`, made without the class hooks that may register it."""
    cls = origin.cls
    namespace = {"__module__": cls.__module__, "__qualname__": cls.__qualname__, **members}
    namespace |= {"__doc__": cls.__doc__, _ORIGIN: origin, "__reduce_ex__": _reduce}
    namespace["__setstate__"] = _restoring(cls)
    # TorchScript reads the annotations of just the first class that has any.
    inherited = next(filter(None, map(inspect.get_annotations, bases[0].__mro__)), {})
    namespace["__annotations__"] = inherited | members.get("__annotations__", {})
    if any("__init_subclass__" in vars(base) for base in cls.__mro__[:-1]):
        bases = (type("Unregistered", (), {"__init_subclass__": lambda cls: None}), *bases)
    create: Any = ABCMeta.__new__ if isinstance(cls, ABCMeta) else type.__new__
    shadow: type = create(type(cls), cls.__name__, bases, namespace)
    return shadow


def _exchange(holder: Any, change: Callable[[Any], Any], shared: Container[int] = ()) -> bool:
    """Exchange the functions that an object holds. Returns whether any was."""
    changed = False
    for container, key, value in slots(holder, shared):
        if isinstance(value, CALLABLES) and (new := change(value)) is not value:
            container[key], changed = new, True
    return changed


def uninstall(model: nn.Module) -> None:
    """Give a copy of a prepared model its original code back."""
    for holder in holders(model):
        if origin := origin_of(holder):
            _exchange(holder, origin.shadows.patches.original)
            holder.__class__ = origin.cls


def _reduce(self: Any, protocol: int) -> tuple[Any, ...]:
    """Pickle finds classes and functions by name, so it is given the originals."""
    origin: Origin = getattr(type(self), _ORIGIN)
    state = self.__getstate__()
    if isinstance(state, dict):
        state = {k: v.copy() if _holds_callables(v) else v for k, v in state.items()}
        _exchange(state, origin.shadows.patches.original)
    return stored.restore, (stored.VERSION, "module", *origin), state


def _holds_callables(value: Any) -> bool:
    items = value.values() if isinstance(value, dict) else value if type(value) is list else ()
    return any(isinstance(item, CALLABLES) for item in items)


def _restoring(cls: type) -> Callable[[Any, Any], None]:
    def restore(self: Any, state: Any) -> None:
        getattr(cls, "__setstate__", lambda _, state: vars(self).update(state))(self, state)
        _exchange(self, getattr(type(self), _ORIGIN).shadows.patches.twin)

    return restore

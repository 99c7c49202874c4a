"""Decide what a copy of a model gets for itself, and what it shares with the model.

A hook may fill a dict that `forward` reads. The two must still meet in the copy, so either the
hook is pointed at the copy's dict, or the dict stays shared. A function that the model holds can
be pointed elsewhere. A method cannot, since all the instances of a class have the same.
"""

import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from types import CellType, FunctionType, MethodType, ModuleType
from typing import Any

import torch
from torch import nn

from traceready.log import holding
from traceready.runtime.reachable import (
    PLAIN,
    Steps,
    Walk,
    assigned_globals,
    attributes,
    captured,
    class_members,
    held_by,
    is_a,
    named,
    parts,
    qualified,
    user_classes,
    words_of,
)

_SEARCHED: ContextVar[dict[int, Any]] = ContextVar("searched")


@contextmanager
def searching_once() -> Iterator[None]:
    """For many copies of one model: search the code of its classes only for the first."""
    with holding(_SEARCHED, _SEARCHED.get({})):
        yield


class Ownership:
    """With `share_globals`, all data that the model's functions name as a global stays shared."""

    def __init__(self, model: nn.Module, share_globals: bool = False) -> None:
        self.held = held_by(model)
        leads_on = any(is_a(value, FunctionType, weakref.ref) for value in self.held)
        self.reached = Walk([("model", model)], _with_functions) if leads_on else self.held
        """What is held, and what the functions among that lead to."""
        self._registered = {id(part) for part in (*model.parameters(), *model.buffers())}
        functions = (value for value in self.reached if is_a(value, FunctionType))
        self._words = {word for function in functions for word in words_of(function)}
        pinned = Walk(self._fixed_names(share_globals), self._beyond_modules)
        by_classes = self._named_by_classes()
        stays = (one for one in self.reached if one in pinned or id(one) in by_classes)
        self.shared: dict[int, Any] = {id(one): one for one in stays if self._can_stay(one)}
        """By id, the objects that the copy has in common with the model."""
        own = [one for one in self.held if id(one) not in self.shared and _has_state(one)]
        tied = set(map(id, own))
        for value in own:  # The list grows by all that leads to the copy's own state.
            for source in self._referrers(value):
                if id(source) not in tied:
                    tied.add(id(source))
                    own.append(source)
        for value in self.reached:
            if id(value) not in tied and (value not in self.held or is_a(value, FunctionType)):
                self.shared[id(value)] = value

    def _referrers(self, value: Any) -> Iterator[Any]:
        """What has to be copied because `value` is.

        An object outside the model, such as a trainer, is copied only if some function mentions
        the attribute that leads back to the model.
        """
        for source, step in self.reached.referrers[id(value)]:
            if source is None or id(source) in self.shared:
                continue
            is_outside = source not in self.held and attributes(source) is not None
            if not (is_outside and isinstance(step, str) and step not in self._words):
                yield source

    def _named_by_classes(self) -> dict[int, Any]:
        """By id, all that the model's classes lead to. In a library, that is most of its code."""
        known = _SEARCHED.get({})

        def onwards(value: Any) -> Steps:
            return () if id(value) in known else self._beyond_modules(value)

        classes = {base for kind in set(map(type, self.reached)) for base in user_classes(kind)}
        known |= Walk((one for cls in classes for one in class_members(cls)), onwards).found
        return known

    def _fixed_names(self, share_globals: bool) -> Iterator[tuple[str, Any]]:
        """What is named by functions that no copy can redirect."""
        for value in self.reached:
            if type(value) is MethodType:
                yield "__func__", value.__func__
            elif type(value) is FunctionType:
                yield from qualified(value)
                yield from named(value) if share_globals or assigned_globals(value) else ()

    def _beyond_modules(self, value: Any) -> Steps:
        if not is_a(value, nn.Module):
            yield from _with_functions(value)
            yield from qualified(value)
            for cls in user_classes(type(value)) if value not in self.reached else ():
                yield from class_members(cls)

    def _can_stay(self, value: Any) -> bool:
        """Layers and weights are always the copy's own, and so are the lists of them."""
        if value not in self.reached or is_a(value, FunctionType, MethodType):
            return False
        items = [item for _, item in parts(value)] if is_a(value, dict, list, tuple) else []
        items += [item for _, item in captured(value)]
        return not any(
            is_a(one, nn.Module, nn.Parameter) or id(one) in self._registered
            for one in (value, *items)
        )


def _with_functions(value: Any) -> Steps:
    yield from parts(value)
    yield from captured(value)
    yield from named(value)


def _has_state(value: Any) -> bool:
    """Whether it matters which of two equal objects a function gets."""
    if type(value) in PLAIN:
        return type(value) is not tuple
    if is_a(value, type, ModuleType, FunctionType, CellType, tuple, frozenset):
        return False
    is_record = attributes(value) is not None or bool(user_classes(type(value)))
    return is_record or is_a(value, torch.Generator) or hasattr(type(value), "__iter__")

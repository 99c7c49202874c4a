"""Which functions a live object leads to."""

import ast
import functools
from collections.abc import Callable, Container, Iterator
from types import CellType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

from torch import nn

from traceready.analysis.scopes import Function
from traceready.runtime.locations import is_user_file
from traceready.runtime.private import is_fx_wrapped
from traceready.runtime.reachable import user_classes, words_of

CALLABLES = (FunctionType, MethodType, staticmethod, classmethod, property, functools.partial)


class Reference(NamedTuple):
    """A place where a function names another: `f`, `helpers.f` or `Base.forward`."""

    node: ast.Name | ast.Attribute
    target: Any
    is_leaf: bool
    """Whether `fx.wrap` was applied to that name."""


def cell_values(function: FunctionType) -> dict[str, Any]:
    pairs = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
    return {name: cell.cell_contents for name, cell in pairs if cell != CellType()}


def parts(value: Any) -> list[Any]:
    """The callables that a wrapper, a bound method or a closure holds."""
    if isinstance(value, FunctionType):
        is_ours = is_user_file(value.__code__.co_filename) or hasattr(value, "__wrapped__")
        held = list(cell_values(value).values()) if is_ours else []
    elif isinstance(value, property):
        held = [value.fget, value.fset, value.fdel]
    else:
        held = [value.func if isinstance(value, functools.partial) else value.__func__]
    return [part for part in held if isinstance(part, CALLABLES)]


def references(
    definition: Function, namespace: dict[str, Any], closure: dict[str, Any]
) -> Iterator[Reference]:
    """The functions that a body, with the functions inside it, names."""
    index = definition.index
    visible = {name: value for name, value in closure.items() if name not in index.bindings}
    for name, reads in index.reads.items():
        if name in index.bindings or (name not in visible and name not in namespace):
            continue
        for read in reads:
            node: ast.Name | ast.Attribute = read
            value = visible[name] if name in visible else namespace[name]
            is_leaf = is_fx_wrapped(namespace, name)
            while isinstance(value, ModuleType | type):
                parent = definition.parent(node)
                if not isinstance(parent, ast.Attribute) or not isinstance(parent.ctx, ast.Load):
                    break
                node, owner = parent, value
                if isinstance(owner, ModuleType):
                    value = vars(owner).get(parent.attr)  # Triggers no lazy import.
                    is_leaf = is_fx_wrapped(vars(owner), parent.attr)
                else:
                    value = getattr(owner, parent.attr, None)
            in_text = any(isinstance(outer, ast.JoinedStr) for outer in definition.ancestors(node))
            if (
                isinstance(value, CALLABLES)
                and not in_text
                and name not in definition.module.rebound
            ):
                yield Reference(node, value, is_leaf)
    hidden = dict.fromkeys(index.bindings)  # The inner functions see these as their own.
    for inner in definition.inner:
        yield from references(inner, namespace, visible | hidden)


def own_lookups(method: Function) -> Iterator[ast.Attribute]:
    """Where a method compares something with itself, as in `other is type(self).forward`.

    Its twin may be called on an object outside the model, whose class still has the original.
    """
    spellings = [
        f"{c}.{method.name}" for c in (f"type({method.self_name})", f"{method.self_name}.__class__")
    ]
    for node in method.index.of(ast.Attribute) if method.self_name else ():
        if isinstance(method.parent(node), ast.Compare) and ast.unparse(node) in spellings:
            yield node


def holders(model: nn.Module, shared: Container[int] = ()) -> list[Any]:
    """The modules of a model, and the plain objects of user classes that they hold.

    `shared` has the ids of objects that belong to another model too, and are left out.
    """
    found = {id(module): module for module in model.modules()}
    queue: list[Any] = list(found.values())
    for holder in queue:
        for _, _, value in slots(holder, shared):
            is_new = id(value) not in found and id(value) not in shared
            is_object = is_new and not isinstance(value, type)
            if is_object and (isinstance(value, nn.Module) or _is_helper_object(value)):
                found[id(value)] = value
                queue.append(value)
    return queue


def _is_helper_object(value: Any) -> bool:
    method = getattr(type(value), "__init__", None)
    is_user = isinstance(method, FunctionType) and is_user_file(method.__code__.co_filename)
    return is_user and hasattr(value, "__dict__")


def slots(holder: Any, shared: Container[int] = ()) -> Iterator[tuple[Any, Any, Any]]:
    """Each attribute, and each item of a list or dict among them: its container, key and value."""
    state = holder if isinstance(holder, dict) and not hasattr(holder, "__dict__") else vars(holder)
    for name, value in list(state.items()):
        yield state, name, value
        if id(value) in shared:
            continue
        if isinstance(value, dict):
            yield from ((value, key, item) for key, item in list(value.items()))
        elif isinstance(value, list):
            yield from ((value, index, item) for index, item in enumerate(value))


def roots(model: nn.Module, shared: Container[int] = ()) -> Iterator[Any]:
    """The members of a model's classes, and what its modules hold."""
    found = holders(model, shared)
    for cls in {base: None for holder in found for base in user_classes(type(holder))}:
        yield from vars(cls).values()
    for holder in found:
        yield from (value for _, _, value in slots(holder, shared))


def named_from_forward(
    model: nn.Module,
    paths: Container[str],
    *more: Any,
    is_followed: Callable[[FunctionType], bool] = lambda function: True,
) -> Iterator[FunctionType]:
    """The functions in these files that a call of the model, or of `more`, may lead to.

    It goes by names alone: a function leads to each member and global whose name it has.
    """
    members: dict[Any, list[Any]] = {}
    objects = holders(model)
    for cls in {base: None for holder in objects for base in user_classes(type(holder))}:
        for name, value in vars(cls).items():
            members.setdefault(name, []).append(value)
    queue: list[Any] = [*more, *members.pop("forward", ()), *members.pop("__call__", ())]
    queue += (value for holder in objects for _, _, value in slots(holder))
    seen: set[int] = set()
    for value in queue:
        if not isinstance(value, CALLABLES) or id(value) in seen:
            continue
        seen.add(id(value))
        queue += parts(value)
        if isinstance(value, FunctionType) and value.__code__.co_filename in paths:
            if is_followed(value):
                names = words_of(value)
                queue += (member for name in names for member in members.pop(name, ()))
                named = [value.__globals__.get(name) for name in names]
                homes = (vars(one) for one in named if isinstance(one, ModuleType | type))
                queue += [*named, *(home.get(name) for home in homes for name in names)]
                yield value

"""Which objects a model leads to: by what it holds, and by the names in its code."""

import dis
import sys
import threading
import weakref
from argparse import Namespace
from collections import OrderedDict, UserDict, UserList, deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cache, partial
from types import (
    BuiltinMethodType,
    CellType,
    CodeType,
    FunctionType,
    MemberDescriptorType,
    MethodType,
    MethodWrapperType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any

import torch
from torch import nn

from traceready.runtime.locations import is_user_file

Steps = Iterable[tuple[Any, Any]]
"""Objects, each after the step that leads to it: an attribute's name, or a key in a list."""

BUILTIN_METHODS = (BuiltinMethodType, MethodWrapperType)
_ATOMS = frozenset({int, float, bool, complex, str, bytes, type(None), torch.dtype, torch.device})
PLAIN = frozenset({dict, OrderedDict, list, set, tuple})
"""Collections with no attributes. Each module has a dozen."""
_COLLECTIONS = (list, tuple, set, frozenset, deque)
_OPEN = (nn.Module, torch.Tensor, SimpleNamespace, Namespace, UserDict, UserList, threading.local)
_BUILT_IN = frozenset(sys.builtin_module_names)
_MOST_ITEMS = 10_000  # A longer collection is data, such as a vocabulary, and is not searched.


class Walk:
    """The objects that `follow` leads to from the roots, nearest first.

    Numbers and strings are left out, and an empty collection is not asked where it leads.
    """

    def __init__(self, roots: Steps, follow: Callable[[Any], Steps]) -> None:
        self.found: dict[int, Any] = {}
        """By id."""
        self.referrers: dict[int, list[tuple[Any, Any]]] = {}
        """By id, the objects that lead straight to one, each with its step."""
        queue = deque([(None, roots)])
        while queue:
            source, steps = queue.popleft()
            for step, value in steps:
                if type(value) in _ATOMS:
                    continue
                self.referrers.setdefault(id(value), []).append((source, step))
                if id(value) not in self.found:
                    self.found[id(value)] = value
                    if type(value) not in PLAIN or value:
                        queue.append((value, follow(value)))

    def __iter__(self) -> Iterator[Any]:
        return iter(self.found.values())

    def __contains__(self, value: object) -> bool:
        return id(value) in self.found

    def path(self, value: Any, *more: Any) -> str:
        """The shortest way to an object, and `more` steps, as in `model.body.cache['last']`."""
        steps = list(more)
        while value is not None:
            value, step = self.referrers[id(value)][0]
            steps.insert(0, step)
        text = "".join(f".{step}" if isinstance(step, str) else str(step) for step in steps)
        for table in ("_modules", "_parameters", "_buffers"):
            head, *tails = text.split(f".{table}['")
            text = ".".join([head, *(tail.replace("']", "", 1) for tail in tails)])
        return text[1:]


def held_by(model: nn.Module) -> Walk:
    """The model and all its `parts`, however deep."""
    return Walk([("model", model)], parts)


def is_a(value: Any, *kinds: type) -> bool:
    """`isinstance`, without asking the object, which may be a proxy or a lazy module."""
    return issubclass(type(value), kinds)


def user_classes(cls: type) -> list[type]:
    """The class and its bases, without torch's and Python's own."""
    if cls in PLAIN:
        return []
    return [base for base in cls.__mro__[:-1] if _is_user_module(base.__module__)]


def _is_user_module(name: str) -> bool:
    if name in _BUILT_IN:
        return False
    path = getattr(sys.modules.get(name), "__file__", None)
    return not path or is_user_file(path)


def attributes(value: Any) -> dict[str, Any] | None:
    """The live `__dict__` of a module, a tensor or a user's object. Other objects are closed."""
    if type(value) in PLAIN:
        return None
    if is_a(value, *_OPEN) or (user_classes(type(value)) and not is_a(value, type, ModuleType)):
        with suppress(AttributeError, TypeError):
            owner = threading.local if is_a(value, threading.local) else object
            found: dict[str, Any] = owner.__getattribute__(value, "__dict__")
            return found
    return None


def slots(value: Any) -> dict[str, Any]:
    """The `__slots__` of a user's object that are set."""
    found = {}
    for cls in user_classes(type(value)):
        for name, member in vars(cls).items() if "__slots__" in vars(cls) else ():
            if isinstance(member, MemberDescriptorType):
                with suppress(AttributeError):
                    found[name] = member.__get__(value)
    return found


def parts(value: Any) -> Steps:
    """What an object holds: its items and attributes, or what it is bound to."""
    if is_a(value, dict) and dict.__len__(value) <= _MOST_ITEMS:
        yield from (([key], item) for key, item in list(dict.items(value)))
    elif is_a(value, *_COLLECTIONS) and len(value) <= _MOST_ITEMS:
        yield from (([index], item) for index, item in enumerate(list(value)))
    elif is_a(value, MethodType, *BUILTIN_METHODS) and not is_a(value.__self__, ModuleType, type):
        yield "__self__", value.__self__
    elif is_a(value, partial):
        yield from ((name, getattr(value, name)) for name in ("func", "args", "keywords"))
    yield from list((attributes(value) or {}).items())
    yield from slots(value).items()


def captured(value: Any) -> Steps:
    """What a function keeps in its closure and its defaults, or a weak reference points at."""
    if is_a(value, FunctionType):
        yield from zip(value.__code__.co_freevars, value.__closure__ or (), strict=True)
        yield "__defaults__", value.__defaults__
        yield "__kwdefaults__", value.__kwdefaults__
        yield from list(vars(value).items())
    elif is_a(value, CellType):
        with suppress(ValueError):  # The variable was never assigned.
            yield "cell_contents", value.cell_contents
    elif type(value) is weakref.ref:
        yield "__call__()", value()


def named(value: Any) -> Steps:
    """The globals that a user's function reads."""
    if is_a(value, FunctionType) and _is_user_code(value.__code__):
        for name in _global_names(value.__code__, "LOAD_GLOBAL"):
            yield name, value.__globals__.get(name)


def assigned_globals(value: Any) -> frozenset[str]:
    """The globals that a user's function sets."""
    is_user = is_a(value, FunctionType) and _is_user_code(value.__code__)
    return _global_names(value.__code__, "STORE_GLOBAL") if is_user else frozenset()


def imported_names(function: FunctionType) -> frozenset[str]:
    """The Python modules that a function imports in its body."""
    return _global_names(function.__code__, "IMPORT_NAME")


def words_of(function: FunctionType) -> set[str]:
    """The globals and attributes that a function, or one inside it, mentions."""
    return {name for code in _nested(function.__code__) for name in code.co_names}


def qualified(value: Any) -> Steps:
    """What a user's function may read from a Python module or a class, as in `store.features`."""
    if not is_a(value, FunctionType) or not _is_user_code(value.__code__):
        return
    names = words_of(value)

    def members(owner: Any) -> Steps:
        if is_a(owner, CellType):
            return captured(owner)
        homes = user_classes(owner) if is_a(owner, type) else []
        if is_a(owner, ModuleType) and is_user_file(vars(owner).get("__file__") or "<string>"):
            homes = [owner]
        return [(name, vars(home)[name]) for home in homes for name in names & vars(home).keys()]

    walk = Walk([*named(value), *captured(value)], members)
    for found in walk:
        for source, step in walk.referrers[id(found)]:
            if is_a(source, type, ModuleType):
                yield step, found


def class_members(cls: type) -> Steps:
    """The variables and methods of one class, except the constructor, which has run already."""
    for name, member in list(vars(cls).items()):
        if is_a(member, staticmethod, classmethod):
            member = member.__func__
        elif is_a(member, property):
            member = member.fget
        if name != "__init__" and (callable(member) or not name.startswith("__")):
            yield name, member


def class_variables(owner: Any) -> dict[str, Any]:
    """The data that a user's class holds itself, without its methods and properties."""
    members = class_members(owner) if owner in user_classes(owner) else ()
    return {name: v for name, v in members if not callable(v) and not hasattr(type(v), "__get__")}


def through_classes(value: Any) -> Steps:
    """From an object to its classes, and from a class to its variables."""
    if is_a(value, type):
        yield from class_variables(value).items()
    else:
        yield from (("__class__", cls) for cls in user_classes(type(value)))


@cache
def _global_names(code: CodeType, instruction: str) -> frozenset[str]:
    """The names that a function, or one inside it, gives to one kind of instruction."""
    wanted = dis.opmap[instruction]
    bodies = (body for body in _nested(code) if wanted in body.co_code[::2])
    steps = (step for body in bodies for step in dis.get_instructions(body))
    return frozenset(step.argval for step in steps if step.opcode == wanted)


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


def _is_user_code(code: CodeType) -> bool:
    return code.co_filename == "<string>" or is_user_file(code.co_filename)


def storage_of(tensor: torch.Tensor) -> int:
    """The address of a tensor's memory, which its views share. 0 if it has none."""
    try:
        return tensor.untyped_storage().data_ptr()
    except (RuntimeError, ValueError):  # Sparse tensors, wrappers and lazy parameters.
        return 0

"""Which of the functions in the files that ran can matter to a graph."""

from collections.abc import Iterable, Iterator
from types import FunctionType, ModuleType

from torch import nn

from traceready.analysis.scopes import Function
from traceready.analysis.values import Kind, Value
from traceready.preparation.files import SourceFile, loaded_modules
from traceready.preparation.references import named_from_forward
from traceready.runtime.reachable import user_classes, words_of

_IDLE = (Kind.MIXED, Kind.STR, Kind.BOOL, Kind.NONE, Kind.UNKNOWN)
_CONTAINERS = (Kind.TUPLE, Kind.LIST, Kind.SEQUENCE)
_NUMERIC_MODULES = ("torch", "numpy", "random")


def relevant(model: nn.Module, files: dict[str, SourceFile]) -> set[tuple[str, str]]:
    """Each as its path and its key: those that ran and compute, and those that they may call.

    So a library's logging, its settings and the ways in which it loads a model are left alone.
    """
    layers = {cls for module in model.modules() for cls in user_classes(type(module))}
    layer_keys = {(path, c.key) for path, f in files.items() for c in map(f.class_of, layers) if c}
    computing = {
        (path, function.key)
        for path, file in files.items()
        for function in file.module.functions
        if _computes(function, file, bool(function.cls and (path, function.cls.key) in layer_keys))
    }
    homes = {path for path, _ in computing}

    def place(function: FunctionType) -> tuple[str, str]:
        path = function.__code__.co_filename
        definition = files[path].definition(function.__code__)
        return path, definition.key if definition else ""

    def is_followed(function: FunctionType) -> bool:
        path, key = place(function)
        if key not in files[path].evidence.arguments:
            return path in homes and function.__name__ != "__init__"
        return (path, key) in computing or _names_a_numeric_module(function)

    return computing | set(map(place, named_from_forward(model, files, is_followed=is_followed)))


def computing_functions(files: Iterable[SourceFile]) -> Iterator[FunctionType]:
    """The top-level functions and methods that ran and compute.

    No name leads to some of them: a registry has them, or they belong to an argument's class.
    """
    modules = loaded_modules()
    for file in files:
        names = getattr(modules.get(file.path), "__dict__", {})
        for function in file.module.functions:
            if function.name != "__init__" and _computes(function, file, False):
                owner = names.get(function.cls.name) if function.cls else None
                found = (vars(owner) if isinstance(owner, type) else names).get(function.name)
                if isinstance(found, FunctionType) and file.definition(found.__code__) is function:
                    yield found


def _computes(function: Function, file: SourceFile, is_of_a_layer: bool) -> bool:
    seen = file.evidence.variables.get(function.key)
    if is_of_a_layer and (seen is not None or function.name == "__init__"):
        return True
    return not function.name.startswith("__getattr") and any(
        value.kind not in _IDLE for value in _flat((seen or {}).values())
    )


def _flat(values: Iterable[Value]) -> Iterator[Value]:
    for value in values:
        if value.kind in _CONTAINERS:
            yield from _flat(filter(None, [*(value.items or ()), value.element]))
        else:
            yield value


def _names_a_numeric_module(function: FunctionType) -> bool:
    named = (function.__globals__.get(name) for name in words_of(function))
    return any(
        getattr(one, "__name__", None) in _NUMERIC_MODULES
        for one in named
        if type(one) is ModuleType
    )

"""The source text behind live functions, and whether it still is what they were compiled from."""

import ast
import inspect
import linecache
import math
import os
import sys
import typing
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy
import torch

from traceready.analysis import syntax
from traceready.analysis.evidence import Evidence
from traceready.analysis.scopes import Class, Function, Module
from traceready.runtime.locations import PUBLISHED
from traceready.source import SourceError, normalised

_LIBRARIES = (torch, torch.nn, torch.nn.functional, torch.autograd, math, numpy, typing)


@dataclass(eq=False)
class SourceFile:
    """A file or a notebook cell that holds code of the model."""

    path: str
    text: str
    evidence: Evidence = field(default_factory=Evidence)

    @property
    def home(self) -> Path | None:
        """Where it lies on disk, if it does."""
        return Path(self.path).resolve() if os.path.isfile(self.path) else None

    @cached_property
    def module(self) -> Module:
        return Module(self.text, self.home)

    @cached_property
    def _by_start(self) -> dict[tuple[int, str], Function]:
        return {(syntax.first_line(f.node), f.name): f for f in self.module.functions}

    def definition(self, code: CodeType) -> Function | None:
        """The `def` that `code` was compiled from."""
        return self._by_start.get((code.co_firstlineno, code.co_name))

    def enclosing(self, line: int) -> Function | None:
        """The innermost function around a line."""
        functions = reversed(self.module.functions)
        return next((f for f in functions if f.node.lineno <= line <= _end(f.node)), None)

    def class_of(self, cls: type) -> Class | None:
        """The class statement that made `cls`. Its methods tell two of the same name apart."""
        name = cls.__qualname__.replace(".<locals>", "")
        named = [c for c in self.module.classes if c.name == name.rpartition(".")[2]]
        for function in own_functions(cls):
            if function.__code__.co_filename == self.path:
                found = self.definition(function.__code__)
                if found and found.cls in named:
                    return found.cls
        if getattr(sys.modules.get(cls.__module__), "__file__", None) != self.path:
            return None
        return next((c for c in reversed(named) if c.key.partition("#")[0] == name), None)

    @cached_property
    def _compiled(self) -> list[CodeType]:
        return list(compiled(self.module.tree))

    def is_source_of(self, code: CodeType) -> bool:
        """Whether compiling the text gives `code`. The file may have changed since import."""
        line = code.co_firstlineno
        if any(_same(code, other) for other in self._compiled):
            return True
        # A notebook compiles one statement at a time, which gives slightly other bytecode.
        alone = [s for s in self.module.tree.body if syntax.first_line(s) <= line <= _end(s)]
        return any(_same(code, other) for other in compiled(ast.Module(alone, [])))


def _end(statement: ast.stmt) -> int:
    return statement.end_lineno or statement.lineno


def compiled(tree: ast.Module, path: str = "<source>") -> Iterator[CodeType]:
    """Every code object of a tree, outer ones first. Nothing is run."""
    with warnings.catch_warnings(action="ignore"):
        queue = [compile(tree, path, "exec", dont_inherit=True)]
    for code in queue:
        queue += [value for value in code.co_consts if isinstance(value, CodeType)]
        yield code


def _same(live: CodeType, other: CodeType) -> bool:
    if (live.co_firstlineno, live.co_name) != (other.co_firstlineno, other.co_name):
        return False
    inner = [[c for c in code.co_consts if isinstance(c, CodeType)] for code in (live, other)]
    if len(inner[0]) != len(inner[1]) or not all(map(_same, *inner)):
        return False
    if "@pytest_ar" in live.co_names:  # pytest has rewritten its asserts, which only adds code.
        return _words(other) <= _words(live)
    return _fingerprint(live) == _fingerprint(other)


def _fingerprint(code: CodeType) -> tuple[Any, ...]:
    constants = [(type(c), c) for c in code.co_consts if not isinstance(c, CodeType)]
    return code.co_code, code.co_names, code.co_varnames, constants


def _words(code: CodeType) -> set[Any]:
    numbers = [c for c in code.co_consts if isinstance(c, int | float)]
    return {*code.co_names, *code.co_varnames, *numbers}


def own_functions(cls: type) -> Iterator[FunctionType]:
    """The functions in a class's own body, from under their decorators."""
    for member in vars(cls).values():
        member = member.fget if isinstance(member, property) else member
        if isinstance(member, FunctionType | staticmethod | classmethod):
            function = inspect.unwrap(member)  # type: ignore[arg-type]
            if isinstance(function, FunctionType):
                yield function


def loaded_modules() -> dict[str, ModuleType]:
    """Each imported module that has a file, by its path. No lazy module is woken."""
    pairs = ((getattr(m, "__dict__", {}).get("__file__"), m) for m in [*sys.modules.values()])
    return {path: module for path, module in pairs if isinstance(path, str)}


def read(path: str, codes: list[CodeType], namespace: dict[str, Any]) -> SourceFile:
    """The text that `codes` were compiled from. Raises `SourceError` with what is in the way."""
    problem = "has no source"
    for _ in range(2):
        if text := normalised("".join(linecache.getlines(path, namespace))):
            problem = "has changed since it was imported"
            try:
                file = SourceFile(path, text)
                if namespace.get("__file__") != path:
                    file = SourceFile(path, text + _outside_imports(file.module, namespace))
                if all(map(file.is_source_of, codes)):
                    return file
            except (SourceError, SyntaxError):
                pass
        linecache.checkcache(path)
    raise SourceError(problem)


def _outside_imports(cell: Module, namespace: dict[str, Any]) -> str:
    """The imports that a notebook made in other cells. They go last, which keeps line numbers."""
    lines = []
    for name in sorted(syntax.names_in(cell.tree) - cell.globals.keys()):
        value = namespace.get(name)
        if isinstance(value, ModuleType):
            lines.append(f"import {value.__name__} as {name}\n")
        elif callable(value) and isinstance(own := getattr(value, "__name__", None), str):
            homes = [home for home in _LIBRARIES if vars(home).get(own) is value]
            lines += [f"from {home.__name__} import {own} as {name}\n" for home in homes[:1]]
    return "\n" + "".join(lines) if lines else ""


def publish(text: str, label: str) -> str:
    """Make generated text readable for `inspect`, and so for TorchScript. Returns its file name."""
    name = f"{PUBLISHED}{label} {hash(text) & 0xFFFFFFFFFFFF:x}>"
    linecache.cache[name] = len(text), None, text.splitlines(keepends=True), name
    return name

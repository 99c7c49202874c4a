"""One file before and after its fixes: which definitions differ, and what is new."""

import ast
from dataclasses import dataclass
from functools import cached_property

from traceready.analysis import syntax
from traceready.analysis.scopes import Class, Function, Module
from traceready.preparation.files import SourceFile


@dataclass(eq=False)
class Revision:
    file: SourceFile
    code: str
    origins: list[int]
    """For each line of `code`, the line of the original that it came from."""

    @classmethod
    def unchanged(cls, file: SourceFile) -> "Revision":
        return cls(file, file.text, list(range(1, file.text.count("\n") + 2)))

    @cached_property
    def module(self) -> Module:
        return self.file.module if self.code == self.file.text else Module(self.code)

    @cached_property
    def _functions(self) -> dict[str, Function]:
        return {function.key: function for function in self.module.functions}

    def function(self, old: Function) -> Function:
        """What a function of the original has become."""
        return self._functions.get(old.key, old)

    def cls(self, old: Class) -> Class:
        return next((cls for cls in self.module.classes if cls.key == old.key), old)

    def has_changed(self, old: Function) -> bool:
        new = self.function(old)
        return new is not old and _text(new) != _text(old)

    @cached_property
    def additions(self) -> dict[str, ast.stmt]:
        """The imports, helpers and functions that fixes added at the top level, by name."""
        old = self.file.module.globals
        return {name: found[-1] for name, found in self.module.globals.items() if name not in old}


def _text(function: Function) -> list[str]:
    node = function.node
    return function.module.source.lines[syntax.first_line(node) - 1 : node.end_lineno]

"""Compile the functions of a prepared model again, from their changed syntax trees."""

import ast
from collections.abc import Callable
from contextlib import suppress
from types import CodeType, FunctionType

from torch import nn

from traceready.log import swallowing
from traceready.preparation.defining import Recipe, recipe_of
from traceready.preparation.files import SourceFile, read
from traceready.preparation.patches import Patches
from traceready.preparation.references import named_from_forward
from traceready.preparation.relevance import computing_functions
from traceready.source import SourceError


class Recompiler:
    """Applies one `change` to each function that `forward` leads to, in the files that ran."""

    def __init__(self, patches: Patches, change: Callable[[ast.FunctionDef], None]) -> None:
        self._patches, self._change = patches, change
        self._files: dict[str, SourceFile] = {}
        self._codes: dict[tuple[str, CodeType], CodeType | None] = {}

    def codes(self, model: nn.Module, forward: FunctionType) -> dict[FunctionType, CodeType]:
        """For each such function, new code that fits its closure."""
        found = {}
        revisions = self._patches.revisions
        ran = computing_functions(revision.file for revision in revisions.values())
        for function in dict.fromkeys([*named_from_forward(model, revisions, forward), *ran]):
            old = function.__code__
            if (key := (old.co_filename, old)) not in self._codes:
                self._codes[key] = None
                with swallowing("compiling a function again"):
                    if recipe := self._recipe(function):
                        self._codes[key] = recipe.compiled(old.co_freevars, self._change)
            if (new := self._codes[key]) and new.co_freevars == old.co_freevars:
                found[function] = new
        return found

    def _recipe(self, function: FunctionType) -> Recipe | None:
        if recipe := recipe_of(function):
            return recipe
        code, path = function.__code__, function.__code__.co_filename
        file = self._files.get(path, self._patches.revisions[path].file)
        if not file.evidence.lines and path not in self._files:  # A pickle has only excerpts.
            with suppress(SourceError):
                file = self._files[path] = read(path, [code], function.__globals__)
        definition = file.definition(code)
        if not definition or not file.is_source_of(code):
            return None
        node = definition.node
        lines = range(node.lineno, (node.end_lineno or 0) + 1)
        text = "".join(
            line.rstrip("\n") + "\n" for line in file.module.source.lines[lines[0] - 1 : lines[-1]]
        )
        return Recipe(text, lines, path, definition)

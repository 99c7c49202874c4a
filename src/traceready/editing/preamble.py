"""The head of a file: the imports and helpers that fixes need."""

import ast
import sys
from collections.abc import Iterator

from traceready.analysis import syntax
from traceready.editing.edits import Code
from traceready.editing.namespace import Namespace
from traceready.editing.rendering import Renderer
from traceready.helpers import HELPERS
from traceready.source import CELL_MARK, Text


def above(statement: ast.stmt, source: Text) -> int:
    """The offset just above a statement and the comments that belong to it."""
    line = syntax.first_line(statement)
    while line > 1 and (text := source.lines[line - 2].strip()).startswith("#"):
        if text == CELL_MARK or (line <= 3 and ("coding" in text or text.startswith("#!"))):
            break
        line -= 1
    return source.starts[line - 1]


def additions(renderer: Renderer) -> Iterator[tuple[int, str]]:
    """The text to add, with its offsets."""
    namespace, source = renderer.namespace, renderer.source
    module = namespace.module
    helpers = [
        renderer.statements(Code(HELPERS[name].replace(f"def {name}(", f"def {local}(")), "")
        for name, local in sorted(namespace.helpers.items())
    ]
    first = next(s for s in module.tree.body if syntax.contains(s, next(iter(module.definitions))))
    yield from _imports(namespace, above(first, source))
    if helpers:
        yield above(first, source), "".join(f"{text}\n\n\n" for text in helpers)


def _imports(namespace: Namespace, fallback: int) -> Iterator[tuple[int, str]]:
    source, leading = namespace.module.source, namespace.leading_imports
    lines: dict[bool, list[str]] = {True: [], False: []}
    typing = []
    for dotted, local in sorted(namespace.imports.items()):
        alias = "" if local == dotted.removeprefix("typing.") else f" as {local}"
        if dotted.startswith("typing."):
            typing.append(dotted.removeprefix("typing.") + alias)
        else:
            lines[dotted == "math"].append(f"import {dotted}{alias}\n")
    if typing:
        extends = [s for s in leading if _is_short_typing_import(s, source)]
        if extends:
            yield source.span(extends[-1])[1], "".join(f", {name}" for name in typing)
        else:
            lines[True].append(f"from typing import {', '.join(typing)}\n")
    for is_standard, new in lines.items():
        if not new:
            continue
        peers = [s for s in leading if _is_standard(s) == is_standard]
        peers = [s for s in peers if "torch" in source.of(s)] or peers
        if peers or (leading and not is_standard):
            yield source.starts[(peers or leading)[-1].end_lineno or 0], "".join(new)
        elif leading:
            yield source.starts[leading[0].lineno - 1], "".join(new) + "\n"
        else:
            yield fallback, "".join(new) + ("\n" if is_standard and lines[False] else "\n\n")


def _is_standard(statement: ast.stmt) -> bool:
    if isinstance(statement, ast.ImportFrom):
        name = "" if statement.level else statement.module or ""
    else:
        name = statement.names[0].name if isinstance(statement, ast.Import) else ""
    return name.partition(".")[0] in sys.stdlib_module_names


def _is_short_typing_import(statement: ast.stmt, source: Text) -> bool:
    is_typing = isinstance(statement, ast.ImportFrom) and statement.module == "typing"
    return is_typing and not source.of(statement).endswith((")", "*"))

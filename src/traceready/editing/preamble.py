"""The head of a file: the imports and helpers that fixes need."""

import ast
import sys
from collections.abc import Iterator

from traceready.analysis import syntax
from traceready.analysis.packages import package_level
from traceready.causes import Cause
from traceready.editing.edits import Code, Quoted
from traceready.editing.namespace import Namespace
from traceready.editing.rendering import Renderer
from traceready.helpers import HELPERS, SHARED_MODULE, helper_source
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
    defined = next(iter(module.definitions), None)
    first = next((s for s in module.tree.body if defined and syntax.contains(s, defined)), None)
    at = above(first, source) if first else len(source.text)
    can_share = namespace.helpers and namespace.style.shares_helpers and namespace.leading_imports
    level = can_share and package_level(module, namespace.analysis.names)
    helpers = list(_shared(renderer, level, at) if level else _copies(renderer, at))
    yield from _imports(namespace, at)  # The helpers add to these.
    yield from helpers


def helper_text(name: str, local: str, causes: Cause, renderer: Renderer) -> str:
    source = helper_source(name, causes).replace(f"def {name}(", f"def {local}(")
    return renderer.statements(Code(source), "")


def _copies(renderer: Renderer, at: int) -> Iterator[tuple[int, str]]:
    namespace, texts = renderer.namespace, dict[str, str]()
    while waiting := namespace.helpers.keys() - texts.keys():  # One helper may call another.
        name = min(waiting)
        texts[name] = helper_text(name, namespace.helpers[name], namespace.style.causes, renderer)
    yield from ((at, f"{texts[name]}\n\n\n") for name in sorted(texts))


def _shared(renderer: Renderer, level: int, at: int) -> Iterator[tuple[int, str]]:
    """An import from the package's module. `fx.wrap` acts on one file, so each file calls it."""
    namespace, source = renderer.namespace, renderer.source
    helpers = sorted(namespace.helpers.items())
    names = ", ".join(name if name == local else f"{name} as {local}" for name, local in helpers)
    earlier = [s for s in namespace.leading_imports if _is_short_import(s, SHARED_MODULE, source)]
    if earlier:
        yield source.span(earlier[-1])[1], f", {names}"
    else:
        last = namespace.leading_imports[-1]
        gap = "" if getattr(last, "level", 0) else "\n"
        line = f"from {'.' * level}{SHARED_MODULE} import {names}"
        yield source.starts[last.end_lineno or 0], f"{gap}{line}\n"
    wraps = "".join(
        renderer.statements(Code("torch.fx.wrap(name)", name=Quoted(local)), "") + "\n"
        for name, local in helpers
        if "@torch.fx.wrap" in HELPERS[name]
    )
    if wraps:
        head = source.text[:at].rstrip("\n")
        follows_a_wrap = ".fx.wrap(" in head.rpartition("\n")[2]
        yield len(head) + 1, wraps if follows_a_wrap else f"\n{wraps}"


def _imports(namespace: Namespace, fallback: int) -> Iterator[tuple[int, str]]:
    source, leading = namespace.module.source, namespace.leading_imports
    lines: dict[bool, list[str]] = {True: [], False: []}
    typing = []
    for dotted, local in sorted(namespace.imports.items()):
        alias = "" if local == dotted.removeprefix("typing.") else f" as {local}"
        if dotted.startswith("typing."):
            typing.append(dotted.removeprefix("typing.") + alias)
        else:
            lines[dotted in sys.stdlib_module_names].append(f"import {dotted}{alias}\n")
    if typing:
        extends = [s for s in leading if _is_short_import(s, "typing", source)]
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


def _is_short_import(statement: ast.stmt, module: str, source: Text) -> bool:
    is_from = isinstance(statement, ast.ImportFrom) and statement.module == module
    return is_from and not source.of(statement).endswith((")", "*"))

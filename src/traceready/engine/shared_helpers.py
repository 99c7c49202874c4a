"""The module that holds the helpers of a package."""

import ast
from collections.abc import Iterator
from pathlib import Path

from traceready.analysis.facts import Analysis
from traceready.analysis.project import Project
from traceready.analysis.scopes import Module
from traceready.editing.edits import CompleteHelper, fix
from traceready.engine.rounds import wrap_new_lines
from traceready.engine.selection import Selection
from traceready.helpers import HELPERS, SHARED_MODULE, missing_parts
from traceready.source import SourceError, normalised, parse, with_line_ends

_HEAD = '"""Functions that let this package\'s models be captured as graphs."""\n\n\n'


def shared_imports(text: str, path: Path) -> Iterator[tuple[Path, str]]:
    """Each helper that a file imports, after the path of the module that has to hold it."""
    for statement in parse(text).body if SHARED_MODULE in text else ():
        if isinstance(statement, ast.ImportFrom) and statement.module == SHARED_MODULE:
            for alias in statement.names if statement.level else ():
                if alias.name in HELPERS:
                    yield path.parents[statement.level - 1] / f"{SHARED_MODULE}.py", alias.name


def with_helpers(text: str | None, names: set[str], selection: Selection) -> str:
    """The shared module, or a new one for None, with these helpers fit for the chosen targets."""
    from traceready.editing.splicing import Editor  # libcst takes 0.3 s to import.

    module = Module(normalised(text or _HEAD))
    editor = Editor(Analysis(module, Project()), selection.style)
    for name in sorted(names):
        if editor.namespace.spell(name) != name:
            raise SourceError(f"has a `{name}` of its own, where fixed files need the helper")
    for function in module.functions:
        node = function.node
        if function.name in names and function.is_helper and isinstance(node, ast.FunctionDef):
            if missing_parts(node) & selection.style.causes:
                editor.add(fix(CompleteHelper(node)), function)
    new, origins = editor.result(tidy_imports=False)
    if text and new.source.text == module.source.text:
        return text
    new, origins = wrap_new_lines(module, new, origins, selection)
    code = new.source.text.rstrip("\n") + "\n"
    if not text:
        return code.replace("\n\n\n", "\n\n", 1)
    return with_line_ends(code, text, origins)

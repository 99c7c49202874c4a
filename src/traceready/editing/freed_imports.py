"""The imports that fixes leave unused."""

import ast
from collections.abc import Iterator

import libcst as cst

from traceready.analysis import syntax
from traceready.analysis.project import Project
from traceready.analysis.scopes import Module
from traceready.editing.rendering import text_of
from traceready.source import Splice


def freed_imports(before: Module, module: Module, project: Project) -> Iterator[Splice]:
    """Remove the imports that fixes left unused, unless another file may get them from here."""
    source, text = module.source, module.source.text
    for statement in module.tree.body:
        if not isinstance(statement, ast.Import | ast.ImportFrom):
            continue
        names = [alias.asname or alias.name for alias in statement.names]
        freed = [name for name in names if _is_freed(name, before, module, project)]
        if not freed or not (lines := source.own_lines(statement)):
            continue
        first, last = lines
        if freed == names:
            blank_both_sides = text[last : last + 1] == "\n" and text[:first].endswith("\n\n")
            at_start = first == 0 and text[last : last + 1] == "\n"
            yield Splice(first, last + (blank_both_sides or at_start), "")
        elif "#" not in source.of(statement):
            yield Splice(*source.span(statement), _without(source.of(statement), names, freed))


def _without(statement: str, names: list[str], freed: list[str]) -> str:
    tree = cst.ensure_type(cst.parse_statement(statement), cst.SimpleStatementLine).body[0]
    assert isinstance(tree, cst.Import | cst.ImportFrom)
    assert not isinstance(tree.names, cst.ImportStar)
    kept = [alias for alias, name in zip(tree.names, names, strict=True) if name not in freed]
    kept[-1] = kept[-1].with_changes(comma=tree.names[-1].comma)
    return text_of(tree.with_changes(names=kept))


def _is_freed(name: str, before: Module, module: Module, project: Project) -> bool:
    if not name.isidentifier() or module.source.text.count(name) >= before.source.text.count(name):
        return False
    if _is_read(name, module) or not _is_read(name, before):
        return False
    if any(f"{quote}{name}" in module.source.text for quote in "'\""):
        return False
    if not module.path:
        return True
    stem = module.path.stem
    users = (project.text(user) for user in project.users(module.path, "*"))
    named = (project.text(user) for user in project.users(module.path, name))
    return module.path.name != "__init__.py" and not (
        any(f"{stem} import *" in text for text in users)
        or any(_takes(text, stem, name) for text in named)
    )


def _takes(text: str, stem: str, name: str) -> bool:
    """Whether a file's text may get `name` out of the module `stem`."""
    taken = (
        part.partition(")" if part.startswith("(") else "\n")[0]
        for part in text.split(f"{stem} import ")[1:]
    )
    return f"{stem}.{name}" in text or any(syntax.has_word(names, name) for names in taken)


def _is_read(name: str, module: Module) -> bool:
    heads = (ast.walk(f.node.returns) for f in module.functions if f.node.returns)
    scopes = {module.top, *module.scopes_with(name)}
    return any(name in scope.index.reads for scope in scopes) or any(
        syntax.is_name(node, name) for head in heads for node in head
    )

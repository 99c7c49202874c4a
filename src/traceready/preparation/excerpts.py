"""Cut a file down to what a pickle needs of it, and keep each remaining line at its number."""

import ast
import io
import tokenize
from collections.abc import Container, Iterator, Sequence

from traceready.analysis import syntax
from traceready.analysis.scopes import Function, Module
from traceready.preparation.revision import Revision
from traceready.source import Splice, Text


def excerpts(revision: Revision, twinned: Container[str]) -> tuple[str, str]:
    """The original and the fixed text, with only the imports, what differs and the `twinned`."""
    if revision.code == revision.file.text and not twinned:
        return "", ""
    old, new = revision.file.module, revision.module
    return _excerpt(old, new, twinned), _excerpt(new, old, twinned)


def _excerpt(module: Module, other: Module, twinned: Container[str]) -> str:
    source = module.source
    scopes = {"": other.tree.body} | {cls.key: cls.node.body for cls in other.classes}
    shared = {(key, ast.dump(s)) for key, body in scopes.items() for s in syntax.statements(body)}
    kept: list[ast.stmt] = [f.node for f in module.functions if f.key in twinned]
    # An import changes how calls of its name are compiled, and `global` which names are followed.
    kept += [
        s for s in syntax.statements(module.tree.body) if isinstance(s, ast.Import | ast.ImportFrom)
    ]
    kept += [node for node in ast.walk(module.tree) if isinstance(node, ast.Global)]

    def cuts(block: Sequence[ast.stmt], owner: str) -> Iterator[Splice]:
        for statement in block:
            is_kept = any(syntax.contains(statement, node) for node in kept)
            if not is_kept and (owner, ast.dump(statement)) in shared:
                yield _stub(statement, source, is_member=bool(owner))
            elif not isinstance(found := module.definitions.get(statement), Function):
                for inner in syntax.blocks(statement):
                    yield from cuts(inner, found.key if found else owner)

    return _without_comments(source.spliced(cuts(module.tree.body, ""))[0])


def _stub(statement: ast.stmt, source: Text, is_member: bool) -> Splice:
    """What stands in for a statement. A method keeps its name, by which its class is found."""
    start, end = source.span(statement)
    if (first := syntax.first_line(statement)) < statement.lineno:
        start = source.starts[first - 1] + len(source.indent(first))
    stub = '""' if syntax.is_docstring(statement) else "..."
    if is_member and isinstance(statement, syntax.Def):
        stub = f"def {statement.name}(): ..."
    stub += "\n" * source.text.count("\n", start, end)
    is_followed = source.text[end:].lstrip(" \t").startswith(";")
    return Splice(start, end, f"({stub})" if is_followed else stub)


def _without_comments(text: str) -> str:
    lines = text.split("\n")
    for token in tokenize.generate_tokens(io.StringIO(text).readline):
        if token.type == tokenize.COMMENT:
            line, column = token.start
            lines[line - 1] = lines[line - 1][:column].rstrip()
    return "\n".join(lines)

"""`# traceready: ignore[rule]` comments.

After code, one covers its line. On a line of its own it covers the next statement or, if it is
not indented, the file.
"""

import ast
import io
import re
import tokenize
from collections.abc import Iterator

from traceready.analysis import syntax
from traceready.analysis.scopes import Module
from traceready.engine.selection import rules_named
from traceready.errors import TracereadyError
from traceready.source import SourceError

_COMMENT = re.compile(r"#\s*traceready\s*:\s*ignore(-file)?(?![\w-])\s*(?:\[([^\]]*))?")


class Suppressions:
    def __init__(self, module: Module) -> None:
        self._file: set[str] = set()
        self._lines: dict[int, set[str]] = {}
        for token, whole_file, rules in _comments(module.source.text):
            line, column = token.start
            if whole_file or column == 0:
                self._file |= rules
                continue
            alone = not token.line[:column].strip()
            for covered in _next_statement(module.tree, line) if alone else [line]:
                self._lines.setdefault(covered, set()).update(rules)

    def covers(self, rule: str, lines: range) -> bool:
        return rule in self._file or any(rule in self._lines.get(line, ()) for line in lines)


def _comments(text: str) -> Iterator[tuple[tokenize.TokenInfo, bool, frozenset[str]]]:
    if "traceready" not in text or not _COMMENT.search(text):
        return
    for token in tokenize.generate_tokens(io.StringIO(text).readline):
        if token.type == tokenize.COMMENT and (found := _COMMENT.search(token.string)):
            try:
                yield token, bool(found[1]), rules_named(found[2] or "all")
            except TracereadyError as error:
                raise SourceError(f"a comment ignores an {error}", token.start[0]) from None


def _next_statement(tree: ast.Module, line: int) -> range:
    later = (node for node in ast.walk(tree) if isinstance(node, ast.stmt) and node.lineno > line)
    found = min(later, key=syntax.position, default=None)
    return range(line, (found.end_lineno or 0) + 1) if found else range(0)

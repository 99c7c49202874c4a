"""Recognises a finding by its rule and its code, whatever its line, layout and message."""

import ast
import copy
import zlib
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

from traceready.analysis import syntax
from traceready.analysis.scopes import Function, Module
from traceready.findings import Finding

_BLOCKS = ("body", "orelse", "handlers", "finalbody", "cases", "decorator_list")
_Span = tuple[tuple[int, int], tuple[int, int]]


class Entry(NamedTuple):
    """One accepted finding. `function` and `statement` only choose among copies of the code."""

    function: str
    rule: str
    code: str
    statement: str
    """A checksum of the statement around the code."""


_KEYS: tuple[Callable[[Entry], tuple[str, ...]], ...] = (
    lambda one: (one.rule, _squeezed(one.code), one.function, one.statement),
    lambda one: (one.rule, _squeezed(one.code), one.statement),
    lambda one: (one.rule, _squeezed(one.code), one.function),
    lambda one: (one.rule, _squeezed(one.code)),
)
"""What an entry and a finding must share, from the closest match to the loosest."""


@dataclass(frozen=True)
class Accepted:
    """What a baseline accepts in one file."""

    entries: tuple[Entry, ...] = ()
    everything: bool = False
    """True while a baseline is being written."""

    def among(self, findings: Sequence[Finding], module: Module) -> dict[int, Entry]:
        """The entry of each accepted finding, by its index. An entry accepts one finding."""
        found = dict(enumerate(_entries(findings, module)))
        if self.everything:
            return found
        accepted, unused = dict[int, Entry](), Counter(self.entries)
        for key in _KEYS:
            waiting: dict[tuple[str, ...], list[Entry]] = {}
            for entry in unused.elements():
                waiting.setdefault(key(entry), []).append(entry)
            for at, entry in found.items():
                if at not in accepted and (alike := waiting.get(key(entry))):
                    unused[alike.pop()] -= 1
                    accepted[at] = entry
        return accepted


def _entries(findings: Sequence[Finding], module: Module) -> list[Entry]:
    lines, nodes_in = module.source.lines, cache(_nodes_in)

    def position(line: int, column: int) -> tuple[int, int]:
        return line, len(lines[line - 1][: column - 1].encode())

    entries = []
    for one in findings:
        span = position(one.line, one.column), position(one.end_line, one.end_column)
        around = (f for f in reversed(module.functions) if _is_in(span, f.node))
        function = next(around, None)
        if function and (node := nodes_in(function).get(span)):
            code, statement = _header(node), _header(function.statement(node))
        else:
            code = statement = lines[one.line - 1].strip()
        checksum = f"{zlib.crc32(_squeezed(statement).encode()):08x}"
        entries.append(Entry(function.key if function else "", one.rule, code, checksum))
    return entries


def _is_in(span: _Span, node: ast.AST) -> bool:
    return syntax.position(node) <= span[0] and span[1] <= syntax.end_position(node)


def _nodes_in(function: Function) -> dict[_Span, ast.AST]:
    return {
        (syntax.position(one), syntax.end_position(one)): one for one in ast.walk(function.node)
    }


def _header(node: ast.AST) -> str:
    """A node's code in one spelling, without comments and without the blocks under it."""
    if isinstance(node, ast.stmt):
        node = copy.copy(node)
        vars(node).update({name: [] for name in _BLOCKS if hasattr(node, name)})
    return ast.unparse(node).strip()


def _squeezed(code: str) -> str:
    """Code without the spaces and the choice of quotes, in which versions of Python differ."""
    return "".join(code.split()).replace('"', "'")

"""Keeps the lines that a fix has written within the project's line length."""

import ast
import re
import textwrap
from collections.abc import Collection, Iterator
from itertools import groupby, pairwise
from typing import cast

from traceready.editing.layout import STRING, Layout, Token, joined, rank, statements, width
from traceready.source import SourceError, Splice, Text, parse

_DIRECTIVE = re.compile(r"#!|#\s*(noqa|(type|fmt|ruff|mypy|pylint|pyright|pragma|traceready):)")
_DOCUMENTED = (ast.Module, ast.ClassDef, ast.FunctionDef, ast.AsyncFunctionDef)


def own_line_length(source: Text) -> int:
    """The limit that a file keeps to by itself: 79, 88, 100, 120, or that of its long lines.

    Lines with a URL do not count, and one line in fifty may be longer than the limit.
    """
    widths = sorted(width(line.rstrip()) for line in source.lines if "://" not in line)
    widths = [columns for columns in widths if columns] or [0]
    usual = widths[-1 - max(len(widths) // 50, len(widths) >= 10)]
    near, over = sum(72 < columns <= 79 for columns in widths), sum(79 < c <= 88 for c in widths)
    if usual <= 79 and near >= 4 + 10 * over:
        return 79
    return next((limit for limit in (88, 100, 120) if usual <= limit), usual)


def wrapped(source: Text, lines: Collection[int], limit: int, indent: str) -> list[Splice]:
    """Splices that break those of `lines` that are too long, and keep the syntax tree as it is.

    Args:
        source: A whole file, which must parse.
        lines: The physical lines that may change, numbered from 1.
        limit: The most columns that a line may take, not counting a trailing comment.
        indent: The file's unit of indentation.
    """
    long = {n for n in lines if 0 < n <= len(source.lines) and width(source.lines[n - 1]) > limit}
    if not long:
        return []
    shape = _shape(source.text)
    return _harmless(source, sorted(_splices(source, long, Layout(limit, indent))), shape)


def _splices(source: Text, long: set[int], layout: Layout) -> Iterator[Splice]:
    for tokens in statements(source):
        first, last = source.line_at(tokens[0].start), source.line_at(tokens[-1].start)
        if long.isdisjoint(range(first, last + 1)):
            continue
        if any(token.text == ";" or "\\" in token.gap for token in tokens):
            continue
        rank(tokens)
        for number, group in groupby(tokens, lambda token: source.line_at(token.start)):
            row, start = list(group), source.starts[number - 1]
            pad = source.text[start : row[0].start]
            end = row[-1].start + len(row[-1].text)
            if number not in long or pad.strip() or layout.fits(row, pad):
                continue
            if end >= source.starts[number]:  # A string goes on below.
                continue
            if len(tokens) == 1:
                new = _refilled(row[0].text, pad, layout.limit)
            elif first == last:
                new = layout.statement(row, pad)
            else:
                new = _continuation(source, tokens, row, pad, layout)
            if width(*new) < width(joined(row, pad)):
                yield Splice(start, end, "\n".join(new))


def _continuation(
    source: Text, tokens: list[Token], row: list[Token], pad: str, layout: Layout
) -> list[str]:
    """Break `row`, which is one of the several lines that `tokens` take."""
    opener, at = row[0].opener, tokens.index(row[0])
    after = tokens[at + len(row) :]
    pads: dict[Token, str] = {}
    for before, token in pairwise(tokens):
        if token.opener and token.depth > token.opener.depth:
            line = source.line_at(token.start)
            if "\n" in token.gap:
                if token.start <= row[0].start or token.opener in row:
                    pads[token.opener] = source.indent(line)
            elif token.opener is before and before.start < row[0].start:
                pads[before] = source.indent(line).ljust(token.start - source.starts[line - 1])
    is_hanging = opener and "\n" in tokens[tokens.index(opener) + 1].gap
    is_balanced = row[0].depth == row[-1].depth == min(token.depth for token in row)
    if opener and is_hanging and is_balanced and pads.keys().isdisjoint(row):
        is_all = tokens[at - 1] is opener and after[0].depth < row[0].depth
        has_several = any(t.text == "," and t.depth == row[0].depth for t in row[:-1])
        if row[0].depth > opener.depth and (is_all or not has_several):
            return layout.elements(row, pad)
    return layout.continued(row, pad, pads)


def _refilled(text: str, pad: str, limit: int) -> list[str]:
    """A comment or a one-line docstring, with its words spread over several lines."""
    match = STRING.fullmatch(text)
    if match and len(match[2]) == 3 and ">>>" not in text:
        start, more, words = pad + match[1] + match[2], pad, match[3].strip() + match[2]
    elif (mark := re.match(r"#+:?\s*", text)) and not _DIRECTIVE.match(text):
        start, more, words = pad + mark[0], pad + mark[0], text[mark.end() :]
    else:
        return [pad + text]
    room = max(limit - width(pad) + len(pad), 1)
    wrapper = textwrap.TextWrapper(room, start, more)
    wrapper.break_long_words = wrapper.break_on_hyphens = False
    lines = wrapper.wrap(words) or [pad + text]
    return [*lines[:-1], lines[-1][:-3], pad + match[2]] if match and lines[1:] else lines


def _harmless(source: Text, splices: list[Splice], shape: list[object]) -> list[Splice]:
    """Those of `splices` that keep the syntax tree. If all do, that takes one parse."""
    try:
        if not splices or _shape(source.spliced(splices)[0]) == shape:
            return splices
    except SourceError:
        pass
    half = len(splices) // 2
    parts = (splices[:half], splices[half:]) if half else ()
    return [splice for part in parts for splice in _harmless(source, part, shape)]


def _shape(text: str) -> list[object]:
    """The syntax tree as a flat list, without positions or the whitespace in docstrings."""
    shape: list[object] = []
    for node in ast.walk(parse(text)):
        if isinstance(node, _DOCUMENTED) and (docstring := ast.get_docstring(node, clean=False)):
            cast(ast.Expr, node.body[0]).value = ast.Constant(" ".join(docstring.split()))
        for _, value in ast.iter_fields(node):
            items = value if isinstance(value, list) else [value]
            shape += len(items), *(type(v) if isinstance(v, ast.AST) else v for v in items)
    return shape

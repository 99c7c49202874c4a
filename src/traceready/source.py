"""Python source as text: encodings, line ends, parsing and positions.

The analysis and the edits see only "\\n". `with_line_ends` puts the file's own back.
"""

import ast
import codecs
import gc
import re
import sys
import tokenize
import warnings
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property
from itertools import accumulate
from typing import NamedTuple

from traceready.errors import TracereadyError

MAX_BYTES = 10_000_000
CELL_MARK = "# traceready: cell"
"""The line that starts each cell, when a notebook is read as one text."""

_LINE_END = re.compile(r"\r\n|\r|\n")
_BYTE_LINE = re.compile(rb"[^\r\n]*(?:\r\n?|\n|\Z)")
_NEWER_SYNTAX = (
    ((3, 12), re.compile(r"^\s*(type\s+\w+\s*[\[=]|(async\s+)?(def|class)\s+\w+\s*\[)")),
    ((3, 12), re.compile(r"""\b[rR]?[fF][rR]?(["'])[^"']*\{[^}]*(\1|\\)[^{]*\}.*\1""")),
    ((3, 14), re.compile(r"""(?<![\w"'%\\])[tT]["']|^\s*except\s+[\w.]+\s*,\s*[A-Z]""")),
)


class SourceError(TracereadyError):
    """A file that cannot be read or parsed."""

    def __init__(self, message: str, line: int | None = None) -> None:
        super().__init__(message)
        self.line = line


def decode(data: bytes) -> tuple[str, str]:
    """Return the text of a Python file and the encoding that gives its bytes back."""
    lines = (found[0] for found in _BYTE_LINE.finditer(data))
    try:
        encoding = tokenize.detect_encoding(lambda: next(lines, b""))[0]
        return data.decode(encoding), encoding
    except (SyntaxError, UnicodeError, LookupError) as error:
        if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            problem = "is saved as UTF-16, which Python cannot run"
        else:
            problem = f"cannot be decoded ({error})"
        raise SourceError(f"{problem}: save it as UTF-8") from None


def normalised(text: str) -> str:
    """`text` with "\\n" for every line end."""
    return _LINE_END.sub("\n", text) if "\r" in text else text


def with_line_ends(code: str, original: str, origins: list[int]) -> str:
    """Give each line of `code` the line end of the line in `original` that it came from."""
    if "\r" not in original:
        return code
    ends = _LINE_END.findall(original)
    ends.append(Counter(ends).most_common(1)[0][0])
    *lines, last = code.split("\n")
    return "".join(line + ends[at - 1] for line, at in zip(lines, origins, strict=False)) + last


def parse(text: str) -> ast.Module:
    """Parse without running anything, or say why that cannot be done."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return ast.parse(text)
    except (RecursionError, MemoryError):
        raise SourceError("is nested too deeply to parse") from None
    except ValueError as error:
        raise SourceError(f"is not Python source: {error}") from None
    except SyntaxError as error:
        if error.msg.startswith("too many"):
            raise SourceError("is nested too deeply to parse", error.lineno) from None
        problem = f"syntax error: {error.msg}{_version_hint(error)}"
        raise SourceError(problem, error.lineno) from None


def parses(text: str) -> bool:
    try:
        parse(text)
    except SourceError:
        return False
    return True


@contextmanager
def collector_paused() -> Iterator[None]:
    """Turn off the garbage collector, which would spend a third of the time on syntax trees."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _version_hint(error: SyntaxError) -> str:
    running = "{}.{}".format(*sys.version_info)
    for version, pattern in _NEWER_SYNTAX:
        if sys.version_info < version and pattern.search(error.text or ""):
            return (
                f". This syntax is newer than the running Python {running}: "
                f"run traceready with Python {version[0]}.{version[1]} or later"
            )
    return f" (read as Python {running}; newer syntax needs a newer Python)"


class Splice(NamedTuple):
    """New text for a span of offsets."""

    start: int
    end: int
    text: str


class Text:
    """Normalised source, with the conversions between `ast` positions and offsets."""

    def __init__(self, text: str) -> None:
        self.text = text

    @cached_property
    def lines(self) -> list[str]:
        return self.text.split("\n")

    @cached_property
    def starts(self) -> list[int]:
        return [0, *accumulate(len(line) + 1 for line in self.lines)]

    def column(self, line: int, utf8_column: int) -> int:
        """`ast` counts columns in UTF-8 bytes; this counts characters."""
        text = self.lines[line - 1]
        return utf8_column if text.isascii() else len(text.encode()[:utf8_column].decode())

    def span(self, node: ast.expr | ast.stmt | ast.arg | ast.keyword) -> tuple[int, int]:
        first, last = node.lineno, node.end_lineno or node.lineno
        return (
            self.starts[first - 1] + self.column(first, node.col_offset),
            self.starts[last - 1] + self.column(last, node.end_col_offset or 0),
        )

    def of(self, node: ast.expr | ast.stmt | ast.arg | ast.keyword) -> str:
        start, end = self.span(node)
        return self.text[start:end]

    def own_lines(self, statement: ast.stmt) -> tuple[int, int] | None:
        """The span of a statement's whole lines, if nothing else stands on them."""
        first, last = self.starts[statement.lineno - 1], self.starts[statement.end_lineno or 0]
        return (first, last) if self.text[first:last].strip() == self.of(statement) else None

    def spliced(self, splices: Iterable[Splice]) -> tuple[str, list[int]]:
        """The text with spans replaced, and for each of its lines the line that it came from."""
        parts, origins, at = list[str](), list[int](), 0
        for start, end, text in sorted(splices, key=lambda splice: splice[:2]):
            first, last = self.line_at(start), self.line_at(end)
            origins += range(self.line_at(at), first)
            origins += (min(first + step, last) for step in range(text.count("\n")))
            parts += self.text[at:start], text
            at = end
        origins += range(self.line_at(at), len(self.lines) + 1)
        return "".join([*parts, self.text[at:]]), origins

    def line_at(self, offset: int) -> int:
        return bisect_right(self.starts, offset)

    def indent(self, line: int) -> str:
        text = self.lines[line - 1]
        return text[: len(text) - len(text.lstrip(" \t\f"))].rpartition("\f")[2]

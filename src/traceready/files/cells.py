"""One code cell as the Python that IPython would run, line for line, and the way back.

What parses as Python is Python. Otherwise the cell loses its margin (indentation or pasted
prompts) and has its magics masked. If it still does not parse, each of its lines is masked.
"""

import re
from collections.abc import Iterator
from difflib import SequenceMatcher

from traceready.files.magics import MASK_MARK, Masks
from traceready.source import CELL_MARK, SourceError, parse, parses

_LINE = re.compile(r"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+")
_CELL_MAGIC = re.compile(r"[ \t]*%%(\w*+)(?!\?)")
_RUNS_PYTHON = frozenset({"capture", "debug", "prun", "time", "timeit"})
_FIRST_PROMPT = re.compile(r"[ \t]*(?:>>>|In \[\d+\]:) ")
_PROMPT = re.compile(r"[ \t]*(?:>>>|In \[\d+\]:|\.{3,}:?)(?: |(?=[\r\n])|$)")


def lines_of(text: str) -> list[str]:
    """With their ends. Unlike `splitlines`, this ends lines only where Python does."""
    return _LINE.findall(text)


class Cell:
    def __init__(self, source: str, masks: Masks) -> None:
        self._source, self._masks = lines_of(source), masks
        self.error: SourceError | None = None
        """Why the cell could not be read, at a line of the cell."""
        self.margins: list[str] = []
        """What was taken from the start of each line."""
        self._margin = ""
        """What a new line is to start with."""
        self._lines: list[str] = []
        self._read()
        self.code = "".join(self._lines)

    def source_of(self, code: str) -> str:
        """The cell's source, once `code` has taken the place of its own."""
        lines = lines_of(code)
        written = [self._margin + line if line.strip() else line for line in lines]
        if any(self.margins):
            matcher = SequenceMatcher(None, self._lines, lines, autojunk=False)
            for old, new, size in matcher.get_matching_blocks():
                for step in range(size):
                    written[new + step] = self.margins[old + step] + lines[new + step]
        if self._lines[-1:] == [""]:  # The last line is nothing but a margin.
            written.append(self.margins[-1])
        return self._masks.unmasked("".join(written))

    def _read(self) -> None:
        for at, line in enumerate(self._source):
            magic = _CELL_MAGIC.match(line)
            if magic and magic[1] not in _RUNS_PYTHON:
                break
            if magic or not line.strip():
                self._pass_over([line])
                continue
            try:
                self._read_python(self._source[at:])
            except SourceError as error:
                self.error = SourceError(str(error), min(at + (error.line or 1), len(self._source)))
            break
        self._pass_over(self._source[len(self._lines) :])

    def _pass_over(self, lines: list[str]) -> None:
        for line in lines:
            self.margins.append(_indentation(line))
            self._lines.append(self._masks.mask(line.removeprefix(self.margins[-1])))

    def _read_python(self, body: list[str]) -> None:
        for number, line in enumerate(body, start=1):
            if line.rstrip().endswith(CELL_MARK) or MASK_MARK in line:
                raise SourceError("has a comment that traceready reserves", number)
        errors = []
        for margin, margins in _margins(body):
            lines = [line.removeprefix(one) for line, one in zip(body, margins, strict=True)]
            try:
                if not parses("".join(lines) + "\n"):
                    lines = self._masks.masked(lines)
                    parse("".join(lines) + "\n")
            except SourceError as error:
                errors.append(error)
                continue
            self._margin = margin
            self.margins += margins
            self._lines += lines
            return
        raise errors[0]


def _margins(lines: list[str]) -> Iterator[tuple[str, list[str]]]:
    """Each margin that IPython may remove, with what that takes from each line.

    IPython 9 removes the indentation that all lines share, and IPython 7 that of the first line.
    """
    indents = [_indentation(line) for line in lines if line.strip()]
    for margin in dict.fromkeys([min(indents, key=len), indents[0]]):
        yield margin, [margin if one.strip() and one.startswith(margin) else "" for one in lines]
    if first := next(filter(None, map(_FIRST_PROMPT.match, lines)), None):
        yield first[0], [found[0] if (found := _PROMPT.match(line)) else "" for line in lines]


def _indentation(line: str) -> str:
    return line[: len(line) - len(line.lstrip(" \t"))]

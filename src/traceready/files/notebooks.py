"""A Jupyter notebook as one Python text. Only the sources of changed cells are written back."""

import json
import re
from bisect import bisect_right
from collections.abc import Iterator
from itertools import accumulate
from typing import Any, NamedTuple

from traceready.files.cells import Cell, lines_of
from traceready.files.magics import Masks
from traceready.files.stand_ins import variables_in
from traceready.files.storage import refuse_if_over
from traceready.source import CELL_MARK, MAX_BYTES, SourceError

_CELL_START = re.compile(rf"^{re.escape(CELL_MARK)}\r?\n", re.MULTILINE)
_BETWEEN = re.compile(r"[\s,:]*")
_STRING_LINE = re.compile(r"(?:[^\\]|\\[^n])*+(?:\\n)?")
_DECODER = json.JSONDecoder()


class _Cell(NamedTuple):
    number: int
    """Among all cells, from 1."""
    source: str


class _Member(NamedTuple):
    value: Any
    start: int
    end: int


class Notebook:
    def __init__(self, data: bytes) -> None:
        try:
            self._json = data.decode()
            self._cells = list(_code_cells(json.loads(self._json.removeprefix("\ufeff"))))
        except UnicodeDecodeError:
            raise SourceError("is not a notebook: it is not UTF-8") from None
        except (ValueError, RecursionError) as error:
            raise SourceError(f"is not a notebook: its JSON is broken ({error})") from None
        except (AttributeError, KeyError, TypeError):
            raise SourceError("is not a notebook in format 4: it has no list of cells") from None
        refuse_if_over(sum(len(cell.source) for cell in self._cells), MAX_BYTES)
        masks = Masks(variables_in("\n".join(cell.source for cell in self._cells)))
        self._read = [Cell(cell.source, masks) for cell in self._cells]
        parts = [f"{CELL_MARK}\n{cell.code}\n" for cell in self._read]
        self._marks = list(accumulate((len(lines_of(part)) for part in parts), initial=1))[:-1]
        self.text = "".join(parts)
        self.unread = [
            SourceError(f"{cell.error}. The cell was not checked", mark + (cell.error.line or 1))
            for cell, mark in zip(self._read, self._marks, strict=True)
            if cell.error
        ]

    def place(self, line: int) -> tuple[int | None, int]:
        index = bisect_right(self._marks, line) - 1
        return self._cells[index].number, max(line - self._marks[index], 1)

    def margin(self, line: int) -> str:
        index = bisect_right(self._marks, line) - 1
        margins, at = self._read[index].margins, line - self._marks[index] - 1
        return margins[at] if 0 <= at < len(margins) else ""

    def encode(self, text: str) -> bytes:
        before, *codes = _CELL_START.split(text)
        if before or len(codes) != len(self._cells):
            raise SourceError("was left as it is: a fix would reach across cells")
        top = _fields(self._json, self._json.index("{"))
        cells = list(_members(self._json, top["cells"].start))
        parts, at = list[str](), 0
        for cell, old, new in zip(self._cells, self._read, codes, strict=True):
            if new != f"{old.code}\n":
                source = _fields(self._json, cells[cell.number - 1].start)["source"]
                code = old.source_of(new.removesuffix("\n"))
                parts += self._json[at : source.start], self._spelled_like(source, code)
                at = source.end
        return "".join([*parts, self._json[at:]]).encode("utf-8", "backslashreplace")

    def _spelled_like(self, source: _Member, code: str) -> str:
        """JSON for `code` in the layout and the escapes of the value that it replaces."""
        text, raw = self._json, self._json[source.start : source.end]
        if isinstance(source.value, str):
            pieces = _STRING_LINE.findall(raw[1:-1])
            opening, joint, closing = '"', "", '"'
        else:
            items = list(_members(text, source.start))
            pieces = [text[item.start + 1 : item.end - 1] for item in items]
            opening = text[source.start : items[0].start + 1]
            joint = text[items[0].end - 1 : items[1].start + 1] if items[1:] else f'",{opening[1:]}'
            closing = text[items[-1].end - 1 : source.end]
        known, in_ascii = {json.loads(f'"{piece}"'): piece for piece in pieces}, raw.isascii()
        lines = (
            known.get(line) or json.dumps(line, ensure_ascii=in_ascii)[1:-1]
            for line in lines_of(code)
        )
        return opening + joint.join(lines) + closing


def _code_cells(notebook: Any) -> Iterator[_Cell]:
    cells, metadata = notebook["cells"], notebook.get("metadata") or {}
    language = (metadata.get("language_info") or {}).get("name")
    language = language or (metadata.get("kernelspec") or {}).get("language") or "python"
    for number, cell in enumerate(cells if "python" in language.lower() else (), start=1):
        if cell["cell_type"] == "code":
            yield _Cell(number, "".join(cell["source"]))


def _members(text: str, start: int) -> Iterator[_Member]:
    """The items of the JSON array at `start`, or the keys and values in turn of an object."""
    at = start + 1
    while (gap := _BETWEEN.match(text, at)) and text[gap.end()] not in "]}":
        value, at = _DECODER.raw_decode(text, gap.end())
        yield _Member(value, gap.end(), at)


def _fields(text: str, start: int) -> dict[str, _Member]:
    members = _members(text, start)
    return {key.value: next(members) for key in members}

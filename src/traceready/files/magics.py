"""Hides IPython's own syntax behind Python statements, and brings it back."""

import keyword
import re
import tokenize

from traceready.source import CELL_MARK, SourceError

_LINE = re.compile(r"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+")
_MAGIC = re.compile(
    r"""[ \t]*(?:
        (?P<targets>\w[\w, \t]*=[ \t]*)?[%!]              # %time f(), files = !ls
      | \? | [\w.*]+\?\??\s*$                             # help
      | (?:pip|conda|cd|ls|cat|mkdir|rm|run|load_ext|matplotlib|env)[ \t]+[\w.~/-]
    )""",
    re.VERBOSE,
)
_CELL_MAGIC = re.compile(r"\s*%%(\w*)")
_RUNS_PYTHON = frozenset({"capture", "debug", "prun", "time", "timeit"})
_MASK = re.compile(r"(?:[^\s#][^\r\n#]*  )?# traceready: masked (\d+)")


def lines_of(text: str) -> list[str]:
    """With their ends. Unlike `splitlines`, this ends lines only where Python does."""
    return _LINE.findall(text)


class Masks:
    """Each masked line stays one line, and still mentions the names that it may use."""

    def __init__(self) -> None:
        self._hidden: list[str] = []

    def masked(self, cell: str) -> str:
        magic = _CELL_MAGIC.match(cell)
        if magic and magic[1] not in _RUNS_PYTHON:
            return "".join(self._mask(line, "") for line in lines_of(cell))
        lines, statement, is_continued = lines_of(cell), 0, False
        for at, line in enumerate(lines):
            found = _MAGIC.match(line)
            if is_continued or (found and _is_complete(lines[statement:at])):
                lines[at] = self._mask(line, "" if is_continued else _stand_in(line, found))
                statement, is_continued = at + 1, line.rstrip("\r\n").endswith("\\")
            elif line.strip() == CELL_MARK or _MASK.search(line):
                raise SourceError(f"has a comment that traceready reserves: {line.strip()}")
        return "".join(lines)

    def unmasked(self, cell: str) -> str:
        if "# traceready: masked" not in cell:
            return cell
        return _MASK.sub(lambda found: self._hidden[int(found[1])], cell)

    def _mask(self, line: str, code: str) -> str:
        content = line.strip()
        if not content:
            return line
        self._hidden.append(content)
        mask = f"{code}{'  ' if code else ''}# traceready: masked {len(self._hidden) - 1}"
        return line.replace(content, mask, 1)


def _stand_in(line: str, magic: re.Match[str] | None) -> str:
    targets = (magic and magic["targets"]) or ""
    command = line.strip().removeprefix(targets)
    words = dict.fromkeys(re.findall(r"(?<![\w.%!])[A-Za-z_]\w*", command, re.ASCII))
    return f"{targets}get_ipython({', '.join(w for w in words if not keyword.iskeyword(w))})"


def _is_complete(lines: list[str]) -> bool:
    """Whether these lines leave no bracket, string or backslash open."""
    bare = (line.strip() + "\n" for line in lines)
    try:
        list(tokenize.generate_tokens(lambda: next(bare, "")))
    except (tokenize.TokenError, SyntaxError):
        return False
    return True

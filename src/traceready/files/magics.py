"""Hides IPython's own syntax behind Python statements, and brings it back."""

import keyword
import re
import tokenize
from collections.abc import Container

from traceready.files.stand_ins import stand_in
from traceready.source import SourceError, parses

MASK_MARK = "# traceready: masked"

_ESCAPED = re.compile(r"[ \t]*[%!?,;/]")
_ASSIGNED = re.compile(r"=[ \t]*(?:!|%[^\W\d])")
_HELP = re.compile(r"[^#]*[\w*\]]\?\??\s*$")
_COMMAND = re.compile(r"([^\W\d]\w*)[ \t]+(?![-*/]+=)[\w.~/$*\"'-](?!.*:\s*(?:#.*)?$)")
_MASK = re.compile(rf"(?:[^\s#][^\r\n#]*# traceready: ignore  )?{MASK_MARK} (\d+)")


class Masks:
    """Each masked line stays one line, and still has the names that it may use or bind."""

    def __init__(self, variables: Container[str]) -> None:
        self._variables = variables
        self._hidden: list[tuple[str, str]] = []
        """Each mask, with the text that it hides."""

    def masked(self, lines: list[str]) -> list[str]:
        """The lines of a cell, with each magic, shell command and call for help masked."""
        lines, statement, at = list(lines), 0, 0
        while at < len(lines):
            if not (_is_ipython(lines[at]) and _is_complete(lines[statement:at])):
                at += 1
                continue
            statement = at + 1
            while statement < len(lines) and lines[statement - 1].rstrip("\r\n").endswith("\\"):
                statement += 1
            lines[at:statement] = self._mask_command(lines[at:statement])
            at = statement
        return lines

    def mask(self, line: str) -> str:
        """One line of any text as a statement."""
        return self._mask_command([line])[0]

    def unmasked(self, cell: str) -> str:
        return _MASK.sub(self._hidden_by, cell) if MASK_MARK in cell else cell

    def _hidden_by(self, found: re.Match[str]) -> str:
        mask, content = self._hidden[int(found[1])]
        if found[0] != mask:
            raise SourceError(f"was left as it is: a fix would have to change `{content}`")
        return content

    def _mask_command(self, lines: list[str]) -> list[str]:
        """The first line becomes the statement, and those that continue it become comments."""
        command = " ".join(line.strip().removesuffix("\\") for line in lines)
        code = f"{stand_in(command, self._variables)}  # traceready: ignore  "
        return [self._hide(lines[0], code), *(self._hide(line, "") for line in lines[1:])]

    def _hide(self, line: str, code: str) -> str:
        content = line.lstrip(" \t").rstrip("\r\n")
        if not content:
            return line
        mask = f"{code}{MASK_MARK} {len(self._hidden)}"
        self._hidden.append((mask, content))
        return line.replace(content, mask, 1)


def _is_ipython(line: str) -> bool:
    """Whether a line is IPython's own, given that it starts a statement."""
    if _ESCAPED.match(line):
        return True
    if assigned := _ASSIGNED.search(line):
        if parses(f"{line[: assigned.start()].strip()} = 0") and not parses(line.strip()):
            return True
    if _HELP.match(line) and _is_complete([line]):
        return True
    command = _COMMAND.match(line)  # A magic without its `%`, as in `cp a b`.
    if not command or any(map(keyword.iskeyword, [command[1], line.split()[1]])) or parses(line):
        return False
    return sum(map(line.count, "([{")) <= sum(map(line.count, ")]}"))


def _is_complete(lines: list[str]) -> bool:
    """Whether these lines leave no bracket, string or backslash open."""
    bare = (line.strip() + "\n" for line in lines)
    try:
        list(tokenize.generate_tokens(lambda: next(bare, "")))
    except (tokenize.TokenError, SyntaxError):
        return False
    return True

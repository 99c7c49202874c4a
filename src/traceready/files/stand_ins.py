"""A Python statement for a line that is not Python, with the names that it may use or bind.

`%time y = net.head(x)` -> `y = get_ipython(y, net.head, x)`

To name too much is harmless: the analysis then knows less, and fixes less.
"""

import keyword
import re
from collections.abc import Container, Iterator
from itertools import takewhile

from traceready.source import parses

_NAME = re.compile(r"(?<![\w%!])[^\W\d]\w*(?:\.[^\W\d]\w*){0,8}")
_MAGIC_NAME = re.compile(r"^%+\w*\s*")
_BRACKETS = re.compile(r"(?<=[\w\])])[(\[][^)\]]*[)\]]?")
_EQUALS = re.compile(r"(?<![=!<>])=(?!=)|(?<=<<|>>)=")
_INTRODUCED = re.compile(
    r"\b(?:def|class|as)\s+(\w+)|\b(?:for|del|global|import)\s+([\w\s,()]+?)(?=\bin\b|[^\w\s,()]|$)"
    r"|\b(\w+)\s*:="
)
_LISTED = re.compile(r"[\w\s]+,[\w\s,]*\)?|\w+\)?")
_VARIABLE = re.compile(r"^[ \t]*(\w+)[ \t]*(?::[^=\n]*)?=", re.MULTILINE)


def variables_in(code: str) -> set[str]:
    """The names that lines of this code start by assigning."""
    return set(_VARIABLE.findall(code))


def stand_in(line: str, variables: Container[str]) -> str:
    """`variables` are the notebook's. A magic may set one that it names, as `%store -r x` does."""
    code = _MAGIC_NAME.sub("", line)
    if code.startswith(("import ", "from ")) and ";" not in code and parses(code):
        return f"if get_ipython(): {code.partition('#')[0].strip()}"
    bound = [] if line.startswith("!") else list(_bound(code))
    if listed := _LISTED.fullmatch(line.partition("#")[0].strip()):  # It may continue an import.
        bound += _names(listed[0])
    if line.startswith("%"):
        bound += (word for word in code.split() if word in variables and _names(word) == [word])
    targets = "".join(f"{name} = " for name in dict.fromkeys(bound))
    return f"{targets}get_ipython({', '.join(dict.fromkeys(_names(code)))})"


def _bound(code: str) -> Iterator[str]:
    for found in _INTRODUCED.finditer(code):
        yield from _names(found[1] or found[2] or found[3])
    for statement in _BRACKETS.sub("", code).split(";"):
        is_compound = keyword.iskeyword(re.split(r"\W", statement.strip(), maxsplit=1)[0])
        for targets in _EQUALS.split(statement)[:-1]:
            unannotated = targets if is_compound else targets.partition(":")[0]
            for target in unannotated.split(","):
                yield from _names(target)[-1:]


def _names(code: str) -> list[str]:
    """The plain and dotted names in a text, each cut short where Python could not read on."""
    names = (".".join(takewhile(_is_name, one.split("."))) for one in _NAME.findall(code))
    return [name for name in names if name]


def _is_name(word: str) -> bool:
    return word.isidentifier() and not keyword.iskeyword(word)

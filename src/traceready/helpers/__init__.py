"""The helpers that fixes add, as text. Their files import torch, so they are only read here."""

import ast
import re
from pathlib import Path

from traceready.causes import NO_CAUSE, Cause

SHARED_MODULE = "_capture_helpers"
"""The module that holds a package's helpers."""

_TEXTS = [
    re.sub(r"  # (type|noqa): .*", "", Path(__file__).with_name(name).read_text("utf-8"))
    for name in ("functions.py", "operators.py", "sequences.py")
]

TEXT = "\n\n".join(_TEXTS)

HELPERS = {
    source.partition("def ")[2].partition("(")[0]: source.strip() + "\n"
    for text in _TEXTS
    for source in text.split("\n\n\n")[1:]
}
"""The source of each helper, by its name."""

_PART = re.compile(r"^( *)(.*)  # for (\w+)\n((?:\1 .*\n)*)", re.MULTILINE)
_EMPTY_BLOCK = re.compile(r"^    if .*:\n(?!     )", re.MULTILINE)
_SIGNS_OF_PARTS = {
    Cause.PROXY: re.compile("wrap|Proxy"),
    Cause.UNRECORDED: re.compile("is_tracing"),
    Cause.SIZE_SPECIALISED: re.compile("SymInt"),
}


def helper_source(name: str, causes: Cause) -> str:
    """A helper with only the parts that these causes need."""

    def kept(part: re.Match[str]) -> str:
        return f"{part[1]}{part[2]}\n{part[4]}" if Cause[part[3]] & causes else ""

    return _EMPTY_BLOCK.sub("", _PART.sub(kept, HELPERS[name]))


def missing_parts(helper: ast.FunctionDef | ast.AsyncFunctionDef) -> Cause:
    """The causes whose parts were left out of this copy of a helper."""
    code, missing = ast.unparse(helper), NO_CAUSE
    for part in _PART.finditer(HELPERS[helper_name(helper.name)]):
        if not _SIGNS_OF_PARTS[Cause[part[3]]].search(code):
            missing |= Cause[part[3]]
    return missing


def helper_name(name: str) -> str:
    """A helper's own name, given the one that it has in a file, where a number may follow."""
    return name if name in HELPERS else name.rstrip("0123456789").removesuffix("_")


def is_helper(node: ast.AST | None) -> bool:
    """Whether a fix has added this function. It is known by its name and its docstring's words."""
    if not isinstance(node, ast.FunctionDef) or helper_name(node.name) not in HELPERS:
        return False
    docstring = HELPERS[helper_name(node.name)].split('"""')[1]
    return (ast.get_docstring(node) or "").split() == docstring.split()


IN_GRAPH, IN_EXPORT = "_in_graph", "_in_export"
GRAPH_FORMS = {IN_GRAPH: "The graph form of", IN_EXPORT: "The export form of"}
"""For each helper that leads to a graph form, the words with which that one's docstring starts."""


def gate_of(node: ast.FunctionDef | ast.AsyncFunctionDef) -> str | None:
    """The helper behind which a function runs, if it is a graph form."""
    docstring = ast.get_docstring(node, clean=False) or ""
    return next((gate for gate, words in GRAPH_FORMS.items() if docstring.startswith(words)), None)

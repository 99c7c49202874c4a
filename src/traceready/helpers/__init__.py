"""The helpers that fixes add, as text. `functions.py` imports torch, so it is only read here."""

import ast
import re
from pathlib import Path

_TEXT = re.sub(r"  # type: .*", "", Path(__file__).with_name("functions.py").read_text("utf-8"))

HELPERS = {
    source.partition("def ")[2].partition("(")[0]: source.strip() + "\n"
    for source in _TEXT.split("\n\n\n")[1:]
}
"""The source of each helper, by its name."""


def helper_name(name: str) -> str:
    """A helper's own name, given the one that it has in a file, where a number may follow."""
    return name if name in HELPERS else name.rstrip("0123456789").removesuffix("_")


def is_helper(node: ast.AST | None) -> bool:
    """Whether a fix has added this function. It is known by its name and its docstring."""
    if not isinstance(node, ast.FunctionDef) or helper_name(node.name) not in HELPERS:
        return False
    return ast.get_docstring(node) == HELPERS[helper_name(node.name)].split('"""')[1]

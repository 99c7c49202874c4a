"""The pieces from which a graph form is written, as lines of text."""

import ast
import copy
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from traceready.editing.edits import Copied

Lines = list[str]
Respell = Callable[[ast.AST], str | None]
"""Gives new text for an expression, or None to go on into its parts."""


class NoGraphForm(Exception):
    """The block does something that an operator cannot do, or cannot be shown to do alike."""


def helper(name: str, *arguments: str) -> str:
    """A call of a helper."""
    return f"{Copied.HELPER}{name}({', '.join(arguments)})"


def indented(lines: Lines) -> Lines:
    return [f"    {line}" for line in lines or ["pass"]]


def definition(name: str, parameters: Iterable[str], body: Lines) -> Lines:
    return ["", f"def {name}({', '.join(parameters)}):", *indented(body), ""]


def packed(values: Sequence[str]) -> str:
    """A tuple, as a value or as a target."""
    return f"({', '.join(values)}{',' * (len(values) == 1)})"


def several(values: Sequence[str]) -> str:
    """One value by itself, or else a tuple."""
    return ", ".join(values) or "()"


def assigned(names: Sequence[str], value: str) -> str:
    return f"{several(names)} = {value}" if names else value


def parsed(lines: Lines) -> list[ast.stmt]:
    return ast.parse("\n".join(lines)).body


def respelled(node: ast.AST, respell: Respell) -> str:
    """The text of a node, with new text in places. That text has to bind as tightly as a call."""

    def rebuilt(part: Any) -> Any:
        if isinstance(part, list):
            return list(map(rebuilt, part))
        if not isinstance(part, ast.AST):
            return part
        if isinstance(part, ast.expr) and (text := respell(part)) is not None:
            return ast.Name(text)
        twin = copy.copy(part)
        for field, value in ast.iter_fields(part):
            setattr(twin, field, rebuilt(value))
        return twin

    return ast.unparse(rebuilt(node))


def as_operand(text: str) -> str:
    """An expression, in parentheses unless it binds as tightly as a call."""
    tree = ast.parse(text, mode="eval").body
    is_tight = isinstance(tree, ast.Name | ast.Call | ast.Attribute | ast.Subscript | ast.Constant)
    return text if is_tight else f"({text})"

"""Edits, described as data, so that `check` never imports libcst.

Each method that `dataclass` writes delays the start of `check`, so they get only `__init__`.
"""

import ast
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from traceready.analysis import syntax
from traceready.causes import Cause
from traceready.helpers import HELPERS


@dataclass(eq=False, repr=False)
class Quoted:
    """A string literal, written in the file's own quotes."""

    value: str


class Code:
    """A template for new code, such as `Code("a // b", a=left, b=right)`.

    Each keyword fills the name that it spells, with source that exists, with more `Code`, with a
    number, or, given a `str`, with an identifier. A list fills an argument list or a display.
    Parentheses are added where they are needed. `torch`, `F`, `nn`, `math`, the names of `typing`
    and those of the helpers mean the real thing, under whatever name the file has or gets for it.
    """

    def __init__(self, template: str, /, **holes: "Hole | Sequence[Hole]") -> None:
        self.template = template
        self.holes = holes


class Copied(Code):
    """Code that is made from the user's, so that each name and string means what it does there.

    Only a name that starts with `HELPER` is filled in: the rest of it names a helper.
    """

    HELPER = "traceready_helper"


Hole = ast.expr | ast.stmt | Code | Quoted | str | int | float


@dataclass(eq=False, repr=False)
class Replace:
    """Replace an expression or a statement. A statement can become several."""

    node: ast.expr | ast.stmt
    new: Code | ast.expr | Sequence[Code | ast.stmt]


@dataclass(eq=False, repr=False)
class Insert:
    """Put statements next to another."""

    beside: ast.stmt
    new: Sequence[Code]
    after: bool = False


@dataclass(eq=False, repr=False)
class ChangeCall:
    """Change parts of a call, and keep the layout and the comments of the rest."""

    node: ast.Call
    function: Code | None = None
    group: bool = False
    """Put the positional arguments into one tuple."""
    add: dict[str, Code | ast.expr] = field(default_factory=dict)
    drop: Sequence[str] = ()


@dataclass(eq=False, repr=False)
class Annotate:
    """Give a type to a parameter, or to the target of an assignment, that has none."""

    node: ast.arg | ast.expr
    annotation: Code


@dataclass(eq=False, repr=False)
class AddParameter:
    after: ast.arg | ast.expr
    """The last parameter, or its default."""
    name: str
    annotation: Code
    default: Code


@dataclass(eq=False, repr=False)
class Decorate:
    node: syntax.Def
    decorators: Sequence[Code]


@dataclass(eq=False, repr=False)
class Define:
    """Add a function at the top level, above the definition that holds `user`."""

    user: ast.stmt
    code: Code


@dataclass(eq=False, repr=False)
class Nest:
    """Move a whole block under a new `if`."""

    block: Sequence[ast.stmt]
    test: Code
    otherwise: Code | None = None


@dataclass(eq=False, repr=False)
class Rename:
    node: syntax.Def
    name: str


@dataclass(eq=False, repr=False)
class CompleteHelper:
    """Give a helper the parts that the chosen targets need."""

    node: ast.FunctionDef


Edit = (
    Replace | Insert | ChangeCall | Annotate | AddParameter | Decorate | Define | Nest | Rename
) | CompleteHelper


@dataclass(eq=False, repr=False)
class Fix:
    """Edits that are applied together or not at all."""

    edits: Sequence[Edit]
    assumption: str | None = None
    """What the analysis could not prove. A fix without one is safe."""
    claims: Sequence[str] = ()
    """Such as new names. Of the fixes that want the same one, the later ones wait a round."""
    cures: Cause | None = None
    """The causes that it removes, if not all. It helps only the targets that mind one of them."""
    copies: bool = False
    """Whether it copies code. Then it waits for the other fixes of its function."""
    targets: Collection[str] | None = None
    """The targets that run the new code, if not all do."""
    otherwise: "Fix | None" = None
    """The fix to offer where this one helps none of the chosen targets."""

    @property
    def calls_a_helper(self) -> bool:
        return any(name in HELPERS for name in _words(self.edits))


def _words(part: object) -> Iterator[str]:
    """The words of every template in these edits."""
    if isinstance(part, Code):
        yield from re.findall(r"\w+", part.template)
    if isinstance(part, Code | Edit):
        part = vars(part)
    for inner in part.values() if isinstance(part, dict) else ():
        yield from _words(inner)
    for inner in part if isinstance(part, list | tuple) else ():
        yield from _words(inner)


def fix(
    *edits: Edit,
    assuming: str | None = None,
    claims: Sequence[str] = (),
    cures: Cause | None = None,
) -> Fix:
    """A fix, which is safe unless it is `assuming` something."""
    return Fix(edits, assuming, claims, cures)


def first_helpful(*fixes: Fix | None) -> Fix | None:
    """Of these, the first that helps a chosen target."""
    found = None
    for one in filter(None, reversed(fixes)):
        found = replace(one, otherwise=found)
    return found


def call_of(
    function: Hole, arguments: Sequence[Hole], keywords: Mapping[str, Hole] | None = None
) -> Code:
    """A call whose keywords are not known in advance."""
    named = {f"given_{name}": value for name, value in (keywords or {}).items()}
    parts = ["arguments"] * bool(arguments) + [f"{name}=given_{name}" for name in keywords or {}]
    return Code(f"function({', '.join(parts)})", function=function, arguments=arguments, **named)


def tuple_of(items: Sequence[Hole]) -> Code:
    return Code("(item,)", item=items[0]) if len(items) == 1 else Code("(items,)", items=items)


def chain(operator: str, parts: Sequence[Hole]) -> Hole:
    """`parts` joined by one operator, from the left."""
    result = parts[0]
    for part in parts[1:]:
        result = Code(f"a {operator} b", a=result, b=part)
    return result

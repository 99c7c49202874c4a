"""What a rule is, and the table of all rules."""

import ast
import pkgutil
from collections.abc import Callable, Collection
from dataclasses import dataclass
from enum import Flag, auto
from functools import cache
from importlib import import_module
from typing import Any, TypeVar

from traceready.analysis.facts import Facts
from traceready.editing.edits import Fix


class Where(Flag):
    """The functions that a rule looks into."""

    FORWARD = auto()
    CONSTRUCTOR = auto()
    UNCALLED = auto()  # Module-level functions that nothing in sight calls.


@dataclass(frozen=True)
class Hit:
    """What a rule has found. Without a fix, the rule's remedy is shown."""

    node: ast.expr | ast.stmt | ast.arg
    message: str
    fix: Fix | None = None
    breaks: Collection[str] | None = None
    """The targets that suffer here, if not those of the rule."""


Check = Callable[[Any, Facts], Hit | None]
C = TypeVar("C", bound=Check)


@dataclass(frozen=True)
class Rule:
    name: str
    check: Check
    on: tuple[type[ast.AST], ...]
    breaks: frozenset[str]
    silent: frozenset[str]
    remedy: str
    names: frozenset[str]
    where: Where
    always: bool
    on_move: bool = False

    @property
    def summary(self) -> str:
        return (self.check.__doc__ or "").partition("\n")[0]

    @property
    def topic(self) -> str:
        return self.check.__module__.split(".")[-2]


_RULES: dict[str, Rule] = {}


def rule(
    name: str,
    *,
    on: type[ast.AST] | tuple[type[ast.AST], ...],
    breaks: Collection[str],
    remedy: str,
    silent: Collection[str] = (),
    names: Collection[str] = (),
    where: Where = Where.FORWARD,
    always: bool = False,
    on_move: bool = False,
) -> Callable[[C], C]:
    """Register a check for each node of the types `on`; `ast.FunctionDef` is the function itself.

    `breaks` lists the targets that fail, and `silent` those that give wrong values instead.
    With `names`, only the calls and attributes that end in one of them are checked.
    A rule that is `always` on runs whichever targets are chosen.
    With `on_move`, the harm shows after a move to another device, rather than in the capture.
    """

    def register(check: C) -> C:
        kinds = on if isinstance(on, tuple) else (on,)
        sets = frozenset({*breaks, *silent}), frozenset(silent)
        named = frozenset(names)
        _RULES[name] = Rule(name, check, kinds, *sets, remedy, named, where, always, on_move)
        return check

    return register


@cache
def all_rules() -> dict[str, Rule]:
    """Every rule by name. Each is a file in one of the topic folders beside this one."""
    package = import_module("traceready.rules")
    for found in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
        import_module(found.name)
    return _RULES

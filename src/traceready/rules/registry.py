"""What a rule is, and the table of all rules."""

import ast
import pkgutil
from collections.abc import Callable, Collection
from dataclasses import dataclass
from enum import Flag, auto
from functools import cache
from importlib import import_module
from typing import Any, TypeVar, get_args

from traceready.analysis.facts import Facts
from traceready.causes import Cause
from traceready.editing.edits import Fix


class Where(Flag):
    """The functions that a rule looks into."""

    FORWARD = auto()
    CONSTRUCTOR = auto()
    UNCALLED = auto()  # Module-level functions that nothing in sight calls.
    HELPER = auto()  # Those that a fix has added.


@dataclass(frozen=True)
class Hit:
    """What a rule has found. Without a fix, the rule's remedy is shown."""

    node: ast.expr | ast.stmt | ast.arg
    message: str
    fix: Fix | None = None
    causes: Cause | None = None
    """Those of the rule's causes that apply here; None for all of them."""


Check = Callable[[Any, Facts], Hit | None]
C = TypeVar("C", bound=Check)


@dataclass(frozen=True)
class Rule:
    name: str
    check: Check
    on: tuple[type[ast.AST], ...]
    causes: Cause
    remedy: str
    names: Collection[str] = ()
    where: Where = Where.FORWARD
    always: bool = False
    by_default: bool = False

    @property
    def summary(self) -> str:
        return (self.check.__doc__ or "").partition("\n")[0]

    @property
    def topic(self) -> str:
        return self.check.__module__.split(".")[-2]


_RULES: dict[str, Rule] = {}


def rule(
    causes: Cause,
    *,
    remedy: str,
    names: Collection[str] = (),
    where: Where = Where.FORWARD,
    always: bool = False,
    by_default: bool = False,
) -> Callable[[C], C]:
    """Register a function as the rule of its name, with hyphens for the underscores.

    It is called for each node of the types that its first parameter is annotated with;
    `ast.FunctionDef` is the function itself.
    With `names`, it is called only for the calls and attributes that end in one of them.
    It runs if a chosen target minds one of its `causes`, if it is `always` on, or if it is on
    `by_default` and the user has named no target.
    """

    def register(check: C) -> C:
        name, node = check.__name__.replace("_", "-"), next(iter(check.__annotations__.values()))
        kinds = get_args(node) or (node,)
        _RULES[name] = Rule(name, check, kinds, causes, remedy, names, where, always, by_default)
        return check

    return register


@cache
def all_rules() -> dict[str, Rule]:
    """Every rule by name. Each is a file in one of the topic folders beside this one."""
    package = import_module("traceready.rules")
    for found in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
        import_module(found.name)
    return _RULES

"""Do to a finished module what the fixes added to its `__init__`, which will not run again."""

import ast
import copy
from collections.abc import Callable
from contextlib import suppress
from itertools import chain
from typing import Any, NamedTuple

import torch
from torch import nn

from traceready.analysis import syntax
from traceready.analysis.scopes import Function

_HELD = "traceready_held"


class Assignment(NamedTuple):
    """`self.name = value`, or `self.register_buffer("name", value, persistent=False)`."""

    name: str
    value: ast.expr
    is_buffer: bool
    replaces: ast.expr | None = None
    """The value that the original assigned in its place."""


def new_assignments(old: Function | None, new: Function) -> list[Assignment]:
    before, after = _assignments(old) if old else {}, _assignments(new)
    gone = {one.name: one.value for text, one in before.items() if text not in after}
    fresh = [one for text, one in after.items() if text not in before]
    return [one._replace(replaces=gone.get(one.name)) for one in fresh]


def _assignments(constructor: Function) -> dict[str, Assignment]:
    found = {}
    for statement in syntax.statements(constructor.node.body):
        value = getattr(statement, "value", None)
        if value and (name := constructor.own_attribute(syntax.only_target(statement))):
            found[f"{name} = {ast.dump(value)}"] = Assignment(name, value, False)
        elif isinstance(value, ast.Call) and syntax.method_call(value, "register_buffer"):
            name = syntax.string(syntax.argument(value, 0, "name"))
            if name and (tensor := syntax.argument(value, 1, "tensor")):
                found[ast.dump(value)] = Assignment(name, tensor, True)
    return found


def carry_out(
    assignment: Assignment, constructor: Function, module: Any, evaluate: Callable[..., Any]
) -> None:
    """Make the assignment on `module`. It reuses what the module holds, which may have changed."""
    name, exists = assignment.name, hasattr(module, assignment.name)
    if exists != (assignment.replaces is not None):
        return  # The statement stands in a branch that this instance did not take.
    local = _kept_variables(constructor, module)
    if assignment.replaces is None:
        with torch.device("cpu"):
            value = _beside(module, evaluate(assignment.value, local=local))
    elif name in vars(module):
        expression = _Reusing(assignment.replaces).visit(copy.deepcopy(assignment.value))
        value = evaluate(expression, local=local | {_HELD: vars(module)[name]})
    else:
        return
    if assignment.is_buffer and not isinstance(value, torch.Tensor | None):
        return
    vars(module).pop(name, None)
    if assignment.is_buffer:
        module.register_buffer(name, value, persistent=False)
    else:
        setattr(module, name, value)


class _Reusing(ast.NodeTransformer):
    """Puts what the module holds in place of the expression that once made it."""

    def __init__(self, old: ast.expr) -> None:
        self.old = ast.dump(old)

    def visit(self, node: ast.AST) -> Any:
        return ast.Name(_HELD, ast.Load()) if ast.dump(node) == self.old else super().visit(node)


def _kept_variables(constructor: Function, module: Any) -> dict[str, Any]:
    """`self`, and each variable of the constructor that it stored as an attribute."""
    local = {constructor.self_name or "self": module}
    for stored in _assignments(constructor).values():
        if isinstance(stored.value, ast.Name):
            with suppress(AttributeError):
                local[stored.value.id] = getattr(module, stored.name)
    return local


def _beside(module: nn.Module, value: Any) -> Any:
    """A new tensor or layer, on the device and in the mode of the module that gets it."""
    if isinstance(value, nn.Module):
        value.train(module.training)
    neighbour = next(chain(module.parameters(), module.buffers()), None)
    if neighbour is not None and isinstance(value, torch.Tensor | nn.Module):
        return value.to(neighbour.device)
    return value

"""Recognises the kinds of `if` that have their own rule: checks, pads and caches."""

import ast

from traceready.rules import Facts, Traced, syntax
from traceready.rules.shared.output import is_logging


def usual_outcome(branch: ast.If, facts: Facts) -> bool | None:
    """The outcome with which work goes on, if the other arm only raises or complains."""
    if _fails(branch.body) or (
        not branch.orelse and all(is_logging(s, facts) for s in branch.body)
    ):
        return False
    return True if _fails(branch.orelse) and not facts.is_elif(branch) else None


def _fails(block: list[ast.stmt]) -> bool:
    last = block[-1] if block else None
    always = isinstance(last, ast.Assert) and getattr(last.test, "value", True) in (False, 0)
    simple = all(isinstance(statement, ast.Expr | ast.Assign) for statement in block[:-1])
    return simple and (always or isinstance(last, ast.Raise))


def padding_in(branch: ast.If, facts: Facts) -> ast.Call | None:
    """The call in `if <sizes>: x = F.pad(x, ...)`, before which the amounts may be worked out."""
    *steps, last = branch.body
    call = getattr(last, "value", None)
    if branch.orelse or not facts.calls(call, "torch.nn.functional.pad"):
        return None
    if not all(isinstance(syntax.only_target(step), ast.Name) for step in steps):
        return None
    value, target = facts.value(branch.test), syntax.only_target(last)
    if isinstance(last, ast.Return) and (after := next_return(branch, facts)):
        target = after.value
    sized = value.traced is Traced.INPUT and not value.contents and not value.is_tensor
    return call if sized and target and call.args and syntax.same(target, call.args[0]) else None


def next_return(branch: ast.If, facts: Facts) -> ast.Return | None:
    block = facts.function.block(branch)
    return block[-1] if block[-2:-1] == [branch] and isinstance(block[-1], ast.Return) else None


def cached_name(branch: ast.If, facts: Facts) -> str | None:
    """The attribute that this branch fills with a tensor made for the input.

    The branch tests that attribute, or another that it sets, such as the cached length.
    """
    stored = {name: s for s in branch.body if (name := stored_in(s, facts))}
    own = facts.function.own_attribute
    tested = (own(part) or syntax.string(part) for part in ast.walk(branch.test))
    if not stored or stored.keys().isdisjoint(tested):
        return None
    values = {name: facts.value(getattr(s, "value", s)) for name, s in stored.items()}
    return next((n for n, v in values.items() if v.is_tensor and v.traced is Traced.INPUT), None)


def stored_in(statement: ast.stmt, facts: Facts) -> str | None:
    """`name` in `self.name = ...` and in `self.name[key] = ...`, unless that edits a tensor."""
    target = syntax.only_target(statement)
    if isinstance(target, ast.Subscript) and not facts.value(target.value).is_tensor:
        target = target.value
    return facts.function.own_attribute(target)


def ends_by_raising(block: list[ast.stmt]) -> bool:
    """Whether nothing leaves the block except an exception."""
    if not block or any(isinstance(node, syntax.Jump) for node in syntax.walk(*block)):
        return False
    return _fails(block[-1:])


def has_own_lines(statement: ast.stmt, facts: Facts) -> bool:
    """Whether no other code shares the statement's lines, so that it can be indented alone."""
    source = facts.function.module.source
    start, end = source.span(statement)
    before = source.text[source.starts[statement.lineno - 1] : start]
    after = source.text[end : source.starts[statement.end_lineno or 0]]
    return not before.strip() and after.strip()[:1] in ("", "#")

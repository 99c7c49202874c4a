"""Takes a last step that both arms share out of a branch, which then chooses only its operands.

if cached: y = self.attend(x, self.mask)        if cached: mask = self.mask
else: y = self.attend(x, make_mask(x))          else: mask = make_mask(x)
                                                y = self.attend(x, mask)
"""

import ast
from collections.abc import Callable
from typing import Any

from traceready.analysis import syntax


def shared_tail(branch: ast.If, new_name: Callable[[], str]) -> list[ast.stmt] | None:
    """Statements that do the same, of which the first keeps the test. None if no step is shared."""
    pairs: list[tuple[ast.stmt, ast.stmt]] = []
    for pair in zip(reversed(branch.body), reversed(branch.orelse), strict=False):
        if not _are_alike(*pair):
            break
        pairs.insert(0, pair)
    if not pairs:
        return None
    test, heads = new_name(), [arm[: -len(pairs)] for arm in (branch.body, branch.orelse)]
    result: list[ast.stmt] = [_assigned(test, branch.test)]
    for statement, other in pairs:
        for (holder, key, ours), (*_, theirs) in zip(*map(_slots, (statement, other)), strict=True):
            if not syntax.same(ours, theirs):
                name = new_name()
                heads[0].append(_assigned(name, ours))
                heads[1].append(_assigned(name, theirs))
                holder[key] = ast.copy_location(ast.Name(name, ast.Load()), ours)
        if any(heads):
            arms = (head or [ast.copy_location(ast.Pass(), branch.test)] for head in heads)
            asked = ast.copy_location(ast.Name(test, ast.Load()), branch.test)
            result.append(ast.copy_location(ast.If(asked, *arms), branch))
        result.append(statement)
        heads = [[], []]
    return result


def _assigned(name: str, value: ast.expr) -> ast.stmt:
    target = ast.copy_location(ast.Name(name, ast.Store()), value)
    return ast.copy_location(ast.Assign([target], value), value)


def _slots(statement: Any) -> list[tuple[Any, Any, ast.expr]]:
    """Each operand of the statement's last step, with the container and the key that hold it."""
    step = statement.value
    if isinstance(step, ast.BinOp):
        return [(vars(step), side, getattr(step, side)) for side in ("left", "right")]
    positional = [(step.args, index, value) for index, value in enumerate(step.args)]
    return [*positional, *((vars(one), "value", one.value) for one in step.keywords)]


def _form(statement: Any) -> Any:
    """All but the operands, of a call of the model's own or of arithmetic. Else None."""
    if not isinstance(statement, ast.Assign | ast.Return):
        return None
    step, targets = statement.value, list(map(ast.dump, getattr(statement, "targets", ())))
    if isinstance(step, ast.BinOp):
        return (targets, type(step.op)) if "self" in syntax.names_in(step) else None
    if isinstance(step, ast.Call) and "self" in syntax.names_in(step.func):
        form = targets, ast.dump(step.func), len(step.args), [one.arg for one in step.keywords]
        return None if syntax.unpacks(step) else form
    return None


def _are_alike(a: Any, b: Any) -> bool:
    if _form(a) is None or _form(a) != _form(b):
        return False
    pairs = [(ours, theirs) for (*_, ours), (*_, theirs) in zip(*map(_slots, (a, b)), strict=True)]
    kept = [ours for ours, theirs in pairs if syntax.same(ours, theirs)]
    leaving = [one for pair in pairs if not syntax.same(*pair) for one in pair]
    callee = [a.value.func] if isinstance(a.value, ast.Call) else []
    # What stays is evaluated after what leaves, so neither may change the other.
    are_names = all(isinstance(one, ast.Name | ast.Constant) for one in kept)
    is_apart = not _has_effect(*kept, *callee) and (are_names or not _has_effect(*leaving))
    return bool(kept or callee) and is_apart


def _has_effect(*values: ast.expr) -> bool:
    return any(isinstance(node, ast.Call | ast.NamedExpr) for node in syntax.walk(*values))

"""Takes a call that both arms make out of a branch, which then chooses only its arguments.

if cached: y = self.attend(x, self.mask)        if cached: mask = self.mask
else: y = self.attend(x, make_mask(x))          else: mask = make_mask(x)
                                                y = self.attend(x, mask)
"""

import ast
from collections.abc import Callable
from typing import Any

from traceready.analysis import syntax


def shared_tail(branch: ast.If, new_name: Callable[[], str]) -> list[ast.stmt] | None:
    """Statements that do the same, of which the first keeps the test. None if no call is shared."""
    pairs = []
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
    """Each argument of the statement's call, with the container and the key that hold it."""
    call = statement.value
    positional = [(call.args, index, value) for index, value in enumerate(call.args)]
    return [*positional, *((vars(one), "value", one.value) for one in call.keywords)]


def _are_alike(a: Any, b: Any) -> bool:
    """Whether both call one of the model's own methods or layers, and use the result alike."""
    if type(a) is not type(b) or not isinstance(a, ast.Assign | ast.Return):
        return False
    if not isinstance(a.value, ast.Call) or not isinstance(b.value, ast.Call):
        return False
    if (
        "self" not in syntax.names_in(a.value.func)
        or syntax.unpacks(a.value)
        or syntax.unpacks(b.value)
    ):
        return False
    forms = [
        (
            [ast.dump(part) for part in (*getattr(one, "targets", ()), one.value.func)],
            [len(one.value.args), *(keyword.arg for keyword in one.value.keywords)],
        )
        for one in (a, b)
    ]
    if forms[0] != forms[1]:
        return False
    # What stays in the call is evaluated after what leaves it, so it must have no effect.
    pairs = zip(_slots(a), _slots(b), strict=True)
    kept = [
        a.value.func,
        *(ours for (*_, ours), (*_, theirs) in pairs if syntax.same(ours, theirs)),
    ]
    return not any(isinstance(node, ast.Call | ast.NamedExpr) for node in syntax.walk(*kept))

"""Which variables enter and leave a block of statements."""

import ast
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from traceready.analysis import syntax
from traceready.analysis.scopes import bound_by

Names = frozenset[str]
_NONE: Names = frozenset()


class _Jumps(NamedTuple):
    """What is live where each way of leaving a statement early leads."""

    on_break: Names = _NONE
    on_continue: Names = _NONE
    on_error: Names = _NONE


class Liveness:
    """A name is live at a place if some path from there reads it before assigning it."""

    def __init__(self, block: Sequence[ast.stmt], at_end: Names = _NONE) -> None:
        self.after: dict[ast.stmt, Names] = {}
        """For each statement, the names that are live once it has run to its end."""
        self.at_start = self._block(block, at_end, _Jumps(on_continue=at_end))

    def _block(self, block: Sequence[ast.stmt], live: Names, jumps: _Jumps) -> Names:
        for statement in reversed(block):
            self.after[statement] = live
            live = self._before(statement, live, jumps) | jumps.on_error
        return live

    def _before(self, statement: ast.stmt, live: Names, jumps: _Jumps) -> Names:
        match statement:
            case ast.Break():
                return jumps.on_break
            case ast.Continue():
                return jumps.on_continue
            case ast.Return() | ast.Raise():
                return reads(statement)
            case ast.If(test, body, orelse):
                arms = self._block(body, live, jumps) | self._block(orelse, live, jumps)
                return reads(test) | arms
            case ast.For() | ast.While():
                return self._loop(statement, live, jumps)
            case ast.With(items, body):
                return reads(*items) | self._block(body, live, jumps) - set(bound_by(statement))
            case ast.AnnAssign(value=None):
                return live
            case ast.FunctionDef(name):
                return reads(statement) - {name} | live - {name}
        if blocks := list(syntax.blocks(statement)):  # Such as `try`, which may skip any part.
            live |= reads(statement)
            for block in blocks:
                self._block(block, live, jumps._replace(on_error=live))
            return live | jumps.on_break | jumps.on_continue
        return reads(statement) | live - set(bound_by(statement))

    def _loop(self, loop: ast.For | ast.While, live: Names, jumps: _Jumps) -> Names:
        head = _NONE if is_endless(loop) else self._block(loop.orelse, live, jumps)
        head |= reads(loop.test) if isinstance(loop, ast.While) else _NONE
        for _ in range(2):  # The second pass knows what the next turn reads.
            inside = jumps._replace(on_break=live, on_continue=head)
            head |= self._block(loop.body, head, inside) - set(bound_by(loop))
        return head | reads(loop.iter) if isinstance(loop, ast.For) else head


def is_endless(loop: ast.stmt) -> bool:
    """Whether this is `while True`."""
    return isinstance(loop, ast.While) and getattr(loop.test, "value", None) in (True, 1)


def reads(*nodes: ast.AST) -> Names:
    """The variables that code reads, without those that it has in a scope of its own."""
    found: set[str] = set()
    for node in nodes:
        inner = reads(*ast.iter_child_nodes(node))
        match node:
            case ast.Name(name, ast.Load() | ast.Del()) | ast.AugAssign(ast.Name(name)):
                inner |= {name}
            case ast.Lambda(given) | ast.FunctionDef(args=given):
                own = {one.arg for one in ast.walk(given) if isinstance(one, ast.arg)}
                own |= assigned(node.body) if isinstance(node, ast.FunctionDef) else _NONE
                inner = inner - own | reads(given)
            case ast.ListComp() | ast.SetComp() | ast.DictComp() | ast.GeneratorExp():
                own = syntax.names_in(*(clause.target for clause in node.generators))
                inner = inner - own | reads(node.generators[0].iter)
        found |= inner
    return frozenset(found)


def assigned(block: Sequence[ast.stmt]) -> Names:
    """The variables that a block may assign."""
    return frozenset(name for step in syntax.statements(block) for name in bound_by(step))


def surely_assigned(block: Sequence[ast.stmt]) -> Names:
    """Those that it has assigned whenever it runs to its end."""
    found = _NONE
    for statement in block:
        if isinstance(statement, ast.If):
            arms = (statement.body, statement.orelse)
            open_arms = (a for a in arms if not a or not isinstance(a[-1], syntax.Jump | ast.Raise))
            found |= assigned([statement]).intersection(*map(surely_assigned, open_arms))
        elif isinstance(statement, ast.With):
            found |= {*bound_by(statement), *surely_assigned(statement.body)}
        elif isinstance(statement, ast.Delete):
            found -= set(bound_by(statement))
        elif not isinstance(statement, ast.For) and getattr(statement, "value", True):
            found |= set(bound_by(statement))
    return found


def jumps_out(*statements: ast.stmt) -> Iterator[ast.stmt]:
    """Each `return`, `break` and `continue` that leaves these statements."""
    for statement in statements:
        if isinstance(statement, syntax.Jump):
            yield statement
        elif not isinstance(statement, syntax.Def | ast.ClassDef):
            for block in syntax.blocks(statement):
                is_body = isinstance(statement, ast.For | ast.While) and block is statement.body
                yield from (j for j in jumps_out(*block) if not is_body or type(j) is ast.Return)

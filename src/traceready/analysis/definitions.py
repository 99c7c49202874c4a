"""Which assignments a local name can have come from, and where an assigned value is read."""

import ast
from bisect import bisect_left, bisect_right

from traceready.analysis import syntax
from traceready.analysis.scopes import Scope

_LOOPS = (ast.For, ast.While, ast.AsyncFor)
_INLINE_SCOPES = syntax.Comprehension | ast.Lambda


class Definitions:
    """Reaching definitions for one function. A definition is the node that binds the name."""

    def __init__(self, scope: Scope) -> None:
        self.scope = scope
        self._reaching: dict[ast.AST, tuple[list[ast.AST], bool]] = {}
        self._ordered: dict[str, tuple[list[tuple[int, int]], list[ast.AST]]] = {}
        self._readers: dict[str, dict[ast.AST, list[ast.Name]]] = {}

    def reaching(self, name: ast.Name) -> list[ast.AST]:
        return self._solve(name)[0]

    def is_bound(self, name: ast.Name) -> bool:
        """Whether reading the name cannot raise."""
        return name.id not in self.scope.index.bindings or self._solve(name)[1]

    def assigned(self, name: ast.AST) -> ast.expr | None:
        """The expression of the one `name = expression` that reaches this read."""
        if isinstance(name, ast.Name) and len(found := self.reaching(name)) == 1:
            return self.scope.assigned_value(found[0])
        return None

    def readers(self, binding: ast.Name | ast.arg) -> list[ast.Name]:
        """The reads that can see this binding. The target of `+=` counts as a read."""
        name = binding.id if isinstance(binding, ast.Name) else binding.arg
        if name not in self._readers:
            found = self._readers[name] = {}
            index = self.scope.index
            updates = [s.target for s in index.of(ast.AugAssign) if syntax.is_name(s.target, name)]
            for read in (*index.reads.get(name, ()), *updates):
                assert isinstance(read, ast.Name)
                for definition in self.reaching(read):
                    found.setdefault(definition, []).append(read)
        return self._readers[name].get(binding, [])

    def unchanged(self, expression: ast.AST, since: ast.AST, until: ast.AST) -> bool:
        """Whether no name of the expression is bound between two places."""
        if not syntax.names_in(expression).isdisjoint(getattr(self.scope, "nonlocals", ())):
            return False
        bindings = self.scope.index.bindings
        start, stop = syntax.end_position(since), syntax.position(until)
        for outer in self.scope.ancestors(until):
            if isinstance(outer, _LOOPS) and not syntax.contains(outer, since):
                stop = syntax.end_position(outer)  # The next turn sees what this one binds later.
        return not any(
            start <= syntax.position(binding) and self._takes_effect(binding) <= stop
            for name in syntax.names_in(expression)
            for binding in bindings.get(name, ())
        )

    def _solve(self, name: ast.Name) -> tuple[list[ast.AST], bool]:
        if name not in self._reaching:
            self._reaching[name] = self._find_reaching(name)
        return self._reaching[name]

    def _find_reaching(self, name: ast.Name) -> tuple[list[ast.AST], bool]:
        bound_at = self.scope.index.bindings.get(name.id, ())
        if not bound_at:
            return [], False
        parameters = getattr(self.scope.node, "args", 0)
        if len(bound_at) == 1 and self.scope.parent(bound_at[0]) is parameters:
            return [*bound_at], True  # A parameter that is never assigned, as `self` is.
        ancestors = list(self.scope.ancestors(name))
        for outer in ancestors:
            if isinstance(outer, _INLINE_SCOPES) and (bound := _bound_inline(outer, name)):
                return [bound], True
        positions, bindings = self._bindings(name.id)
        blocks = {id(self.scope.block(s)) for s in ancestors[:-1] if isinstance(s, ast.stmt)}
        at = bisect_left(positions, (name.lineno, name.col_offset + 1))
        found: list[ast.AST] = []
        cut: ast.AST | None = None
        for earlier in range(at - 1, -1, -1):
            binding = bindings[earlier]
            if cut and not syntax.contains(cut, binding):
                break
            if self._can_reach(binding, name, ancestors):
                found.append(binding)
                cut = cut or self._certain(binding, name, blocks)
        for loop in ancestors:
            if isinstance(loop, _LOOPS) and not (cut and syntax.contains(loop, cut)):
                start = bisect_left(positions, syntax.position(loop))
                stop = bisect_right(positions, syntax.end_position(loop))
                found += [b for b in bindings[start:stop] if b not in found]
        return found, cut is not None

    def _bindings(self, name: str) -> tuple[list[tuple[int, int]], list[ast.AST]]:
        if name not in self._ordered:
            own = [b for b in self.scope.index.bindings.get(name, ()) if not self._is_inline(b)]
            own.sort(key=self._takes_effect)
            self._ordered[name] = [self._takes_effect(b) for b in own], own
        return self._ordered[name]

    def _is_inline(self, binding: ast.AST) -> bool:
        for outer in self.scope.ancestors(binding):
            if isinstance(outer, ast.comprehension | ast.Lambda):
                return True
            if isinstance(outer, ast.stmt | ast.NamedExpr):
                break
        return False

    def _takes_effect(self, binding: ast.AST) -> tuple[int, int]:
        if isinstance(binding, ast.Name):
            for outer in self.scope.ancestors(binding):
                if isinstance(outer, ast.Assign | ast.AugAssign | ast.AnnAssign | ast.NamedExpr):
                    return syntax.end_position(outer)
                if isinstance(outer, ast.For):
                    return syntax.end_position(outer.iter)
                if isinstance(outer, ast.stmt):
                    break
        return syntax.position(binding)

    def _can_reach(self, binding: ast.AST, name: ast.Name, ancestors: list[ast.AST]) -> bool:
        """False for a binding in the other arm of an `if`, or in an arm that returns."""
        inner = binding
        for outer in self.scope.ancestors(binding):
            if isinstance(outer, ast.If) and isinstance(inner, ast.stmt):
                arm = self.scope.block(inner)
                if outer in ancestors:
                    return syntax.position(name) <= syntax.end_position(arm[-1])
                if arm and isinstance(arm[-1], ast.Return):
                    return False
            elif outer in ancestors:
                break
            inner = outer
        return True

    def _certain(self, binding: ast.AST, name: ast.Name, blocks: set[int]) -> ast.AST | None:
        """The node that has certainly bound the name before the read, if this binding is in one."""
        if isinstance(binding, ast.arg):
            return binding
        statement: ast.AST | None = self.scope.statement(binding)
        if isinstance(statement, ast.For):
            inside = syntax.position(name) <= syntax.end_position(statement.body[-1])
            return binding if inside and syntax.contains(statement.target, binding) else None
        while isinstance(statement, ast.stmt) and statement is not self.scope.node:
            if id(self.scope.block(statement)) in blocks:
                return statement if _always_binds(statement, name.id) else None
            statement = self.scope.parent(statement)
        return None


def _always_binds(statement: ast.stmt, name: str) -> bool:
    match statement:
        case ast.Assign(targets=targets):
            return syntax.is_name(targets[0], name) or any(
                syntax.is_name(node, name) and isinstance(node.ctx, ast.Store)
                for target in targets
                for node in ast.walk(target)
            )
        case ast.AugAssign(target=target) | ast.AnnAssign(target=target, value=ast.expr()):
            return syntax.is_name(target, name)
        case ast.If(body=body, orelse=orelse):
            return all(
                syntax.exits(arm) or any(_always_binds(inner, name) for inner in arm)
                for arm in (body, orelse)
            )
        case ast.With(body=body):
            return any(_always_binds(inner, name) for inner in body)
    return False


def _bound_inline(outer: syntax.Comprehension | ast.Lambda, name: ast.Name) -> ast.AST | None:
    if isinstance(outer, ast.Lambda):
        parameters = (n for n in ast.walk(outer.args) if isinstance(n, ast.arg))
        return next((p for p in parameters if p.arg == name.id), None)
    if syntax.contains(outer.generators[0].iter, name):
        return None
    targets = (n for clause in outer.generators for n in ast.walk(clause.target))
    return next((n for n in targets if syntax.is_name(n, name.id)), None)

"""Rewrites the branches of a function so that `forks.py` runs them, for the time of an export.

    for fork in Fork(test, needed):          # in place of: if test: A, else: B
        if "x" in fork.values: x = fork.values["x"]
        if fork.is_over: break
        with fork:
            if fork.outcome: A
            else: B
            fork.leave()

Given a plain test, the loop has one turn and does what the `if` did.
"""

import ast
import copy
import itertools
from collections.abc import Iterator
from functools import partial
from types import CodeType
from typing import Any

from traceready.analysis import syntax
from traceready.analysis.vocabulary import words
from traceready.backends.export.symbolic import emptiness, expressions, forks
from traceready.backends.export.symbolic.forks import ARGUMENT, RESULT
from traceready.backends.export.symbolic.tails import shared_tail

_MODULES = {f"<{module.__name__}>": module for module in (expressions, forks, emptiness)}
"""Constants that `linked` exchanges for the modules."""
_REDUCTIONS = words("min max any all")
_ONLY_READ = _REDUCTIONS | words(
    "len size dim numel sum abs tuple list isinstance hasattr getattr is_tracing is_scripting "
    "is_compiling is_exporting"
)
_CHANGE_BY_THEMSELVES = words("random secrets uuid time datetime os")
_SEE_THE_FRAME = words("locals vars eval exec")
_SCOPES = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef
_BOUND_TO_THE_FRAME = ast.Yield | ast.YieldFrom | ast.Await | ast.NamedExpr


def linked(code: CodeType) -> CodeType:
    """The compiled result of `rewrite`, ready to run."""

    def constant(value: Any) -> Any:
        if isinstance(value, CodeType):
            return linked(value)
        return _MODULES.get(value, value) if type(value) is str else value

    return code.replace(co_consts=tuple(map(constant, code.co_consts)))


def rewrite(function: ast.FunctionDef) -> None:
    """Change a definition in place."""
    nodes = list(ast.walk(function))
    if syntax.names_in(function).isdisjoint(_SEE_THE_FRAME):
        if not any(isinstance(n, ast.Yield | ast.Global | ast.Nonlocal) for n in nodes):
            for test, constant, other in [*emptiness.shortcuts_in(function)]:
                if _only_reads(other):
                    later = _later(copy.deepcopy(other))
                    test.left = _call("unless_empty", test.left, constant, later)
            if _last_returns(function.body) is None:
                function.body.append(ast.copy_location(ast.Return(None), function.body[-1]))
            function.body = _Statements(function).block(function.body, [])
            function.body = [_Expressions().visit(statement) for statement in function.body]
            ast.fix_missing_locations(function)


def _call(name: str, *args: Any) -> ast.Call:
    given = [arg if isinstance(arg, ast.expr) else ast.Constant(arg) for arg in args]
    home = next(key for key, module in _MODULES.items() if hasattr(module, name))
    call = ast.Call(ast.Attribute(ast.Constant(home), name, ast.Load()), given, [])
    return ast.copy_location(call, next(arg for arg in args if hasattr(arg, "lineno")))


def _later(value: ast.expr) -> ast.Lambda:
    return ast.copy_location(
        ast.Lambda(ast.arguments([], [], None, [], [], None, []), value), value
    )


def _can_wait(value: ast.expr) -> bool:
    """Whether an expression means the same inside a lambda."""
    is_bound = any(isinstance(node, _BOUND_TO_THE_FRAME) for node in ast.walk(value))
    return not is_bound and "super" not in syntax.names_in(value)


def _is_repeatable(code: ast.AST) -> bool:
    """A graph would freeze what the clock or the system has said, with no guard to show it."""
    return _CHANGE_BY_THEMSELVES.isdisjoint(syntax.names_in(code))


def _only_reads(value: ast.expr) -> bool:
    calls = (node for node in ast.walk(value) if isinstance(node, ast.Call))
    return _can_wait(value) and all(syntax.last_name(call.func) in _ONLY_READ for call in calls)


def _may_be_on_sizes(test: ast.expr) -> bool:
    match test:
        case ast.BoolOp(values=values):
            return any(map(_may_be_on_sizes, values))
        case ast.UnaryOp(operand=operand):
            return _may_be_on_sizes(operand)
        case ast.Compare(ops=[op, *_], comparators=[other, *_]):
            return not isinstance(op, ast.Is | ast.IsNot) and not syntax.string(other)
    is_lookup = isinstance(test, ast.Call) and syntax.last_name(test.func) in (
        "isinstance",
        "hasattr",
    )
    return not is_lookup and not isinstance(test, ast.Attribute | ast.Constant)


def _is_a_comparison(value: ast.expr) -> bool:
    if isinstance(value, ast.BoolOp):
        return all(map(_is_a_comparison, value.values))
    return isinstance(value, ast.Compare) or isinstance(getattr(value, "op", None), ast.Not)


def _as_test(test: ast.expr, is_test: bool = True) -> ast.expr:
    """An expression of which only the truth matters, or else one that is made of comparisons."""
    if isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not):
        return _call("negated", _as_test(test.operand))
    if isinstance(test, ast.BoolOp):
        if all(map(_only_reads, test.values[1:])) and _can_wait(test):
            operands = (_later(_as_test(value, is_test)) for value in test.values)
            return _call("joined", isinstance(test.op, ast.Or), is_test, *operands)
    return test


class _Expressions(ast.NodeTransformer):
    def visit_ClassDef(self, node: ast.ClassDef) -> ast.AST:
        return node  # A lambda would not see its variables.

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.AST:
        is_plain = all(map(_is_a_comparison, node.values[:-1]))
        return self.generic_visit(_as_test(node, is_test=False) if is_plain else node)

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        self.generic_visit(node)
        (op, *more), other = node.ops, node.comparators[0]
        if not more and isinstance(op, ast.Is | ast.IsNot):
            return _call("identical", isinstance(op, ast.Is), node.left, other)
        if more or not isinstance(op, ast.Eq | ast.NotEq) or isinstance(other, ast.Constant):
            return node
        return _call("compared", isinstance(op, ast.Eq), node.left, other)

    def visit_IfExp(self, node: ast.IfExp) -> ast.AST:
        if not (_may_be_on_sizes(node.test) and _can_wait(node) and _is_repeatable(node)):
            return self.generic_visit(node)
        arms = _later(node.body), _later(node.orelse)
        return self.generic_visit(_call("chosen", _as_test(node.test), *arms))

    def visit_Call(self, node: ast.Call) -> ast.AST:
        if not isinstance(node.func, ast.Name) or node.func.id not in _REDUCTIONS or node.keywords:
            return self.generic_visit(node)
        only = node.args[0] if len(node.args) == 1 else None
        if node.func.id in ("any", "all") and isinstance(only, ast.GeneratorExp):
            if isinstance(only.elt, ast.Compare) and _only_reads(only.elt):
                return self.generic_visit(_call("quantified", node.func, only))
        return self.generic_visit(_call("reduced", node.func, *node.args))


def _own_nodes(*roots: ast.AST) -> Iterator[ast.AST]:
    """The nodes below these that run in the same scope."""
    for root in roots:
        yield root
        if not isinstance(root, _SCOPES | ast.Lambda | syntax.Comprehension):
            yield from _own_nodes(*ast.iter_child_nodes(root))


def _leaves_its_block(statement: ast.AST) -> bool:
    """Whether it has a `break` or a `continue` for a loop around it."""
    if isinstance(statement, ast.For | ast.While):
        return any(map(_leaves_its_block, statement.orelse))
    is_jump = isinstance(statement, ast.Break | ast.Continue)
    return is_jump or any(map(_leaves_its_block, ast.iter_child_nodes(statement)))


def _returns(block: list[ast.stmt]) -> list[ast.Return]:
    return [node for node in _own_nodes(*block) if isinstance(node, ast.Return)]


def _last_returns(block: list[ast.stmt]) -> list[list[ast.stmt]] | None:
    """The blocks that end in the last `return` of each path. None if a path goes on."""
    last = block[-1] if block else None
    if isinstance(last, ast.If):
        body, orelse = _last_returns(last.body), _last_returns(last.orelse)
        return None if body is None or orelse is None else body + orelse
    return [block] if isinstance(last, ast.Return) else [] if isinstance(last, ast.Raise) else None


def _reads_first(name: str, block: list[ast.stmt]) -> bool:
    """Whether a block may read what the name held before it."""
    first = next((statement for statement in block if name in syntax.names_in(statement)), None)
    if isinstance(first, ast.Assign) and syntax.is_name(first.targets[0], name):
        return name in syntax.names_in(first.value)
    return first is not None


class _Statements:
    def __init__(self, function: ast.FunctionDef) -> None:
        self._numbers = itertools.count()
        self._parameters = {one.arg for one in (*function.args.args, *function.args.kwonlyargs)}
        inner = (n for n in _own_nodes(*function.body) if isinstance(n, _SCOPES | ast.Lambda))
        self._captured = {name for scope in inner for name in syntax.names_in(scope)}

    def _name(self, start: str = "traceready") -> str:
        return f"{start}_{next(self._numbers)}"

    def _optional_in(self, test: ast.expr) -> ast.Name | None:
        """`mask` in `mask is None` or `mask is not None`, if it is a parameter."""
        match test:
            case ast.Compare(ast.Name() as name, [ast.Is() | ast.IsNot()], [ast.Constant(None)]):
                return name if name.id in self._parameters else None
        return None

    def block(self, statements: list[ast.stmt], after: list[list[ast.stmt]]) -> list[ast.stmt]:
        """`after` has the blocks that may run once this one has ended."""
        done: list[ast.stmt] = []
        for index, statement in enumerate(statements):
            rest = statements[index + 1 :]
            if isinstance(statement, ast.If):
                if _returns([statement]) and self._absorbs(statement, rest):
                    return done + self._branch(statement, after)
                done += self._branch(statement, [rest, *after])
            elif not isinstance(statement, _SCOPES):
                is_straight = isinstance(statement, ast.With)
                self._inside(statement, [rest, *after] + [[statement]] * (not is_straight))
                done.append(statement)
            else:
                done.append(statement)
            if isinstance(statement, ast.Return | ast.Raise):
                break
        return done

    def _inside(self, statement: ast.AST, after: list[list[ast.stmt]]) -> None:
        for field in ("body", "orelse"):
            if block := getattr(statement, field, None):
                setattr(statement, field, self.block(block, after))

    def _absorbs(self, branch: ast.If, rest: list[ast.stmt]) -> bool:
        """If one arm always leaves the function, move the rest of the block into the other."""
        for arm, other in ((branch.body, branch.orelse), (branch.orelse, branch.body)):
            if _last_returns(arm) is not None:
                other += rest if _last_returns(other) is None else []
                return True
        return False

    def _branch(self, branch: ast.If, after: list[list[ast.stmt]]) -> list[ast.stmt]:
        optional = self._optional_in(branch.test)
        is_candidate = (optional or _may_be_on_sizes(branch.test)) and not _leaves_its_block(branch)
        new_name = partial(self._name, ARGUMENT)
        if is_candidate and not optional and (parts := shared_tail(branch, new_name)):
            first = parts[0]
            assert isinstance(first, ast.Assign)
            first.value = _call("settled", _as_test(first.value))
            return self.block(parts, after)
        arms = [*branch.body, *branch.orelse]
        stores = (n for n in _own_nodes(*arms) if isinstance(n, ast.Name))
        assigned = sorted({n.id for n in stores if not isinstance(n.ctx, ast.Load)})
        needed = [
            name
            for name in assigned
            if name in self._captured or any(_reads_first(name, block) for block in after)
        ]
        binds_otherwise = any(
            isinstance(node, _SCOPES | ast.alias | ast.Delete | ast.Match | ast.Try | ast.NamedExpr)
            for node in syntax.walk(*arms)
        )
        binds_otherwise |= any(name.startswith("__") for name in assigned)  # Python renames it.
        is_repeatable = _is_repeatable(branch)
        self._inside(branch, after)
        branch.test = _as_test(branch.test) if is_candidate else branch.test
        returns, ends = _returns([branch]), _last_returns([branch])
        if (
            not (is_candidate and is_repeatable)
            or binds_otherwise
            or len(returns) != len(ends or ())
        ):
            return [branch]
        if optional:
            is_negated = isinstance(getattr(branch.test, "ops")[0], ast.IsNot)  # noqa: B009
            branch.test, assigned = _call("is_none", optional), [*assigned, optional.id]
            branch.test = _call("negated", branch.test) if is_negated else branch.test
        for block in ends or ():
            value = getattr(block[-1], "value", None) or ast.Constant(None)
            store = ast.Assign([ast.Name(RESULT, ast.Store())], value)
            block[-1] = ast.copy_location(store, block[-1])
        if returns:
            assigned, needed = [*assigned, RESULT], [*needed, RESULT]
        return self._loop(branch, assigned, needed, bool(returns))

    def _loop(
        self, branch: ast.If, assigned: list[str], needed: list[str], returns: bool
    ) -> list[ast.stmt]:
        fork = self._name()
        lines = [
            f"for {fork} in ():",
            *(
                f" if {name!r} in {fork}.values: {name} = {fork}.values[{name!r}]"
                for name in assigned
            ),
            f" if {fork}.is_over: break",
            f" with {fork}:\n  {fork}.outcome\n  {fork}.leave()",
            f"return {RESULT}" * returns,
        ]
        result: list[Any] = ast.parse("\n".join(lines)).body
        for node in syntax.walk(*result):
            ast.copy_location(node, branch.test)
        result[0].iter = _call("Fork", branch.test, tuple(needed))
        inside = result[0].body[-1].body
        branch.test, inside[0] = inside[0].value, branch
        return result

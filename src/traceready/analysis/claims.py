"""Weigh what a run showed against what the source admits. The run never outranks the source."""

import ast
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from traceready.analysis import syntax
from traceready.analysis.annotations import declared
from traceready.analysis.names import Global, Names
from traceready.analysis.scopes import Scope
from traceready.analysis.values import NONE, NUMBERS, SEQUENCES, UNKNOWN, Kind, Value, join

OTHER = Value(Kind.MIXED, disputed=True)
"""Something else than the run showed."""

_ANYTHING = ("Any", "object")
_TESTS = ("isinstance", "is_tensor", "type", "hasattr")
_STANDS_FOR = {(Kind.NUMPY_INT, Kind.INT), (Kind.NUMPY, Kind.FLOAT)}


def widened(seen: Value, claim: Value) -> Value:
    """What a run showed, made to cover a value that the source admits too."""
    if claim.kind is Kind.NONE or claim.optional:
        seen = seen if seen.kind is Kind.NONE else seen._replace(optional=True)
    if claim.kind in (Kind.UNKNOWN, Kind.NONE) or seen.kind in (Kind.UNKNOWN, Kind.NONE):
        return seen
    seen = seen._replace(
        natural=seen.natural and not claim.signed, signed=seen.signed or claim.signed
    )
    is_vague = not (claim.disputed or claim.presumed) and (
        (claim.kind is Kind.NUMBER and seen.kind in NUMBERS)
        or (claim.kind is Kind.SEQUENCE and seen.kind in SEQUENCES)
    )
    if claim.kind is not seen.kind and not is_vague and (seen.kind, claim.kind) not in _STANDS_FOR:
        seen = seen._replace(kind=join([seen, claim]).kind, disputed=True)
    if seen.kind not in SEQUENCES:
        return seen._replace(items=None, element=None)
    if seen.items is not None and (claim.items is None or len(claim.items) == len(seen.items)):
        items = (widened(item, claim.item(index)) for index, item in enumerate(seen.items))
        return seen._replace(items=tuple(items))
    return seen._replace(items=None, element=widened(seen.item(), claim.item()))


def annotated(node: ast.expr | None, scope: Scope, names: Names, depth: int = 0) -> list[Value]:
    """Each alternative that an annotation admits. A class that is not known here is `OTHER`."""
    if node is None or syntax.last_name(node) in _ANYTHING or depth > 8:
        return []
    members: list[ast.expr] = []
    if isinstance(node, ast.BinOp):
        members = [node.left, node.right]
    elif isinstance(node, ast.Tuple):
        members = node.elts
    elif isinstance(node, ast.Subscript):
        name, members = syntax.last_name(node.value), syntax.indices(node)
        if name == "Optional":
            members = [*members, ast.Constant(None)]
        elif name in ("Annotated", "Final") or (name != "Union" and _has_axis_names(members)):
            members = members[:1]
        elif name != "Union":
            members = []
    elif text := syntax.string(node):
        try:
            members = [ast.parse(text.strip(), mode="eval").body]
        except SyntaxError:
            return []
    if members:
        return [claim for one in members for claim in annotated(one, scope, names, depth + 1)]
    if (value := declared(node)).kind is not Kind.UNKNOWN:
        return [value._replace(disputed=True)]
    if isinstance(node, ast.Name):
        if isinstance(alias := names.global_(scope.module, node.id), Global):
            return annotated(alias.value, alias.module.top, names, depth + 1)
    return [OTHER]


def _has_axis_names(members: list[ast.expr]) -> bool:
    """As in `Float[Tensor, "batch width"]`."""
    return len(members) == 2 and declared(members[0]).is_tensor and bool(syntax.string(members[1]))


class TypeTest(NamedTuple):
    """A place where the code asks what a value is, and so expects more than one answer."""

    node: ast.AST
    kinds: list[Value]
    """What passes the test. Empty if that is not known."""

    def outcome(self, seen: Value) -> bool | None:
        """Whether the value that the run showed passes, if that can be told."""
        if any(one.kind is seen.kind for one in self.kinds):
            return True
        is_plain = seen.kind is not Kind.BOOL and all(one is not OTHER for one in self.kinds)
        return False if self.kinds and (is_plain or seen.is_tensor) else None

    def shields(self, read: ast.Name, outcome: bool, scope: Scope) -> bool:
        """Whether only a value with this outcome gets from the test to `read`."""
        test, branch = self.node, scope.parent(self.node)
        while isinstance(branch, ast.UnaryOp | ast.BoolOp):
            if isinstance(branch, ast.UnaryOp):
                outcome = not outcome
            elif isinstance(branch.op, ast.And) != outcome:
                return False
            elif syntax.contains(branch, read) and syntax.position(test) < syntax.position(read):
                return True
            test, branch = branch, scope.parent(branch)
        if isinstance(branch, ast.IfExp) and branch.test is test:
            return syntax.contains(branch.body if outcome else branch.orelse, read)
        statement = scope.statement(test)
        later = scope.block(statement)[scope.block(statement).index(statement) + 1 :]
        if _is_asserted(test, scope):
            return outcome and any(syntax.contains(one, read) for one in later)
        if not isinstance(branch, ast.If) or branch.test is not test:
            return False
        taken, other = (branch.body, branch.orelse) if outcome else (branch.orelse, branch.body)
        replaces = any(syntax.is_name(syntax.only_target(one), read.id) for one in other)
        passed = [*taken, *later] if replaces or syntax.exits(other) else taken
        return any(syntax.contains(one, read) for one in passed)


def type_tests(reads: Sequence[ast.expr], scope: Scope, names: Names) -> Iterator[TypeTest]:
    """The tests among these reads of one value. An assert of a single type expects no other."""
    for read in reads:
        test = scope.parent(read)
        if isinstance(test, ast.Match):
            if any(isinstance(n, ast.MatchClass | ast.MatchSequence) for n in ast.walk(test)):
                yield TypeTest(test, [])
        elif isinstance(test, ast.Call) and test.args[:1] == [read]:
            name, kinds = syntax.last_name(test.func), []
            if name == "is_tensor":
                kinds = [Value(Kind.TENSOR)]
            elif name == "isinstance":
                kinds = annotated(test.args[-1], scope, names)
            whole = _with_wrappers(test, scope)
            is_insisted = _is_asserted(whole, scope) and len(kinds) < 2
            is_compared = name != "type" or isinstance(scope.parent(test), ast.Compare)
            if name in _TESTS and is_compared and not is_insisted:
                yield TypeTest(whole, kinds)


def _with_wrappers(test: ast.AST, scope: Scope) -> ast.AST:
    """The test with what an earlier fix put around it, which changes nothing in eager."""
    match scope.parent(test):
        case ast.Call(func=ast.Name(id="_expect")) as call:
            return _with_wrappers(call, scope)
        case (
            ast.BoolOp(
                values=[ast.UnaryOp(operand=ast.Call(func=asked)) | ast.Call(func=asked), _]
            ) as both
        ):
            if syntax.is_name(asked, "_is_proxy"):
                return _with_wrappers(both, scope)
    return test


def _is_asserted(test: ast.AST, scope: Scope) -> bool:
    """Whether the code raises unless the test holds, by `assert` or by what a fix makes of it."""
    parent = scope.parent(test)
    if isinstance(parent, ast.BoolOp) and isinstance(parent.op, ast.And):
        return _is_asserted(parent, scope)
    if isinstance(parent, ast.Call):
        return syntax.last_name(parent.func) == "_assert"
    return isinstance(parent, ast.Assert)


def tested(reads: Sequence[ast.expr], scope: Scope, names: Names) -> list[Value]:
    """What the tests among these reads of one value admit."""
    claims = [NONE for read in reads if syntax.is_none_test(scope.parent(read))]
    for test in type_tests(reads, scope, names):
        claims += test.kinds if _is_asserted(test.node, scope) else [OTHER]
    return claims


def narrowed(
    seen: Value, claims: list[Value], tests: list[TypeTest], read: ast.Name, scope: Scope
) -> Value:
    """What a tested value is at one read, if the tests let only the kind seen get there.

    `claims` are those of all other sources. Otherwise the result is UNKNOWN.
    """
    outcomes = [(test, test.outcome(seen)) for test in tests]
    shielded = [(t, o) for t, o in outcomes if o is not None and t.shields(read, o, scope)]
    if passed := next((test for test, outcome in shielded if outcome), None):
        claims = [*passed.kinds, *(claim for claim in claims if claim.kind is seen.kind)]
    elif len(shielded) < len(tests) or not tests:
        return UNKNOWN
    else:
        gone = {one.kind for test in tests for one in test.kinds if one is not OTHER}
        claims = [claim for claim in claims if claim.kind not in gone]
    return covering(seen, claims)


def covering(seen: Value, claims: Sequence[Value]) -> Value:
    """`widened` for each of the claims."""
    for claim in claims:
        seen = widened(seen, claim)
    return seen

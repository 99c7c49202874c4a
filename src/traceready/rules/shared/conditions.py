"""Rewrites a test that FX cannot decide, where one outcome only raises or logs."""

import ast
from itertools import pairwise
from typing import TypeGuard

from traceready.editing.edits import Code, Edit, Hole, Quoted, Replace, chain
from traceready.rules import NUMBERS, Facts, Kind, syntax

_TYPE_TESTS = ("builtins.isinstance", "torch.is_tensor")
_SELECTIONS = ("nonzero", "argwhere", "unique", "masked_select")
_GATES = ("is_compiling", "_in_graph")
_HANDLED = ("_expect", "_is_proxy", "_is_symbolic")


def needs_value(test: ast.expr, facts: Facts) -> bool:
    """Whether FX would have to turn a Proxy into a bool, or would get the wrong answer."""
    if isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not):
        return needs_value(test.operand, facts)
    if isinstance(test, ast.BoolOp):
        for term in test.values:
            bare = getattr(term, "operand", term)
            if isinstance(bare, ast.Call) and facts.called_name(bare).startswith(_HANDLED[1:]):
                return False  # FX does not get to the later terms.
            if needs_value(term, facts):
                return True
        return False
    if isinstance(test, ast.Call) and facts.called_name(test).startswith(_HANDLED):
        return False
    return facts.value(test).is_proxy


def asks_for_tensor(test: ast.expr, facts: Facts) -> bool:
    """Whether the test asks if a traced value is a tensor, which a Proxy is not."""
    if isinstance(test, ast.BoolOp) and "_is_proxy(" in facts.text(test):
        return False
    for part in ast.walk(test):
        if facts.calls(part, *_TYPE_TESTS) and part.args:
            named = "tensor" in facts.text(part.args[-1] if part.args[1:] else part.func).lower()
            if named and facts.value(part.args[0]).is_proxy:
                return True
    return False


def reads_contents(test: ast.expr, facts: Facts) -> bool:
    if isinstance(test, ast.BoolOp):
        return any(reads_contents(term, facts) for term in test.values)
    value = facts.value(test)
    return value.is_proxy and (value.contents or value.is_tensor or _turns_tensor(test, facts))


def _turns_tensor(test: ast.expr, facts: Facts) -> bool:
    """Whether this compares a variable that a loop starts as a number, and then gives a tensor."""
    sides = [test.left, *test.comparators] if isinstance(test, ast.Compare) else []
    for name in (side for side in sides if isinstance(side, ast.Name)):
        held = [facts.bound(binding) for binding in facts.definitions.reaching(name)]
        if any(v.kind in NUMBERS for v in held) and any(v.may_be_tensor for v in held):
            return any(isinstance(outer, ast.While) for outer in facts.function.ancestors(test))
    return False


def is_gated(test: ast.expr) -> bool:
    """Whether the test starts with `not is_compiling() and`, with `is_compiling() or`, or alike."""
    match test:
        case ast.BoolOp(ast.And(), [ast.UnaryOp(ast.Not(), ast.Call(asked)), *_]):
            return syntax.last_name(asked).startswith(_GATES)
        case ast.BoolOp(ast.Or(), [ast.Call(asked), *_]):
            return syntax.last_name(asked).startswith(_GATES)
    return False


def counts_a_selection(test: ast.expr, facts: Facts) -> bool:
    """Whether this measures the result of `nonzero` or of a mask, which contents decide."""
    for size in (part for part in ast.walk(test) if is_size(part, facts)):
        names = (part for part in ast.walk(facts.expanded(size)) if isinstance(part, ast.Name))
        if any(
            is_selection(part, facts)
            for part in syntax.walk(
                size, *(source for name in names for source in sources(name, facts))
            )
        ):
            return True
    return False


def sources(name: ast.Name, facts: Facts) -> list[ast.expr]:
    """The expressions that a variable was assigned, or unpacked from."""
    statements = map(facts.function.statement, facts.definitions.reaching(name))
    return [statement.value for statement in statements if isinstance(statement, ast.Assign)]


def is_selection(node: ast.AST, facts: Facts) -> bool:
    if isinstance(node, ast.Call):
        name = facts.uses.operation(node)
        return name in _SELECTIONS or (
            name == "where" and facts.calls(node, "torch.where") and len(node.args) == 1
        )
    index = facts.expanded(node.slice) if isinstance(node, ast.Subscript) else None
    return isinstance(index, ast.Compare) and facts.value(index).may_be_tensor


def is_size(node: ast.AST, facts: Facts) -> TypeGuard[ast.expr]:
    if not isinstance(node, ast.Name | ast.Call | ast.Attribute | ast.Subscript):
        return False
    value = facts.value(node)
    is_shape = value.kind is Kind.SHAPE and bool(value.traced)
    return value.is_size or (is_shape and not facts.cast_of(facts.parent(node), "builtins.len"))


def checks(test: ast.expr, facts: Facts) -> list[Hole] | None:
    """Bools that FX can record, which all hold exactly when this term does."""
    value = facts.value(test)
    if reads_contents(test, facts) or not facts.uses.is_pure(test):
        return None
    if isinstance(test, ast.Compare):
        return _comparisons(test, facts)
    if isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not):
        is_number = facts.value(test.operand).kind in NUMBERS
        return [Code("n == 0", n=test.operand)] if is_number else None
    if value.kind in NUMBERS and not isinstance(test, ast.BoolOp):
        return [Code("n != 0", n=test)]
    return [test] if value.kind is Kind.BOOL and not isinstance(test, ast.BoolOp) else None


def _comparisons(test: ast.Compare, facts: Facts) -> list[Hole] | None:
    left, right, operator = test.left, test.comparators[0], type(test.ops[0])
    if facts.value(test).kind is not Kind.BOOL:
        return None
    if len(test.ops) == 1 and isinstance(right, syntax.Display | ast.Set) and right.elts:
        if operator is ast.In and all(syntax.number(e) is not None for e in right.elts):
            return [chain("|", [Code("a == b", a=left, b=option) for option in right.elts])]
        if operator is ast.Eq and isinstance(left, syntax.Display) and type(left) is type(right):
            elements = [*left.elts, *right.elts]
            if len(left.elts) != len(right.elts) or ast.Starred in map(type, elements):
                return None
            return [Code("a == b", a=a, b=b) for a, b in zip(left.elts, right.elts, strict=True)]
    sides = [left, *test.comparators]
    holds_proxies = any(v.traced and not v.is_proxy for v in map(facts.value, sides))
    if holds_proxies or not all(type(op) in syntax.SYMBOLS for op in test.ops):
        return None
    if len(sides) == 2:
        return [test]
    pairs = zip(test.ops, pairwise(sides), strict=True)
    return [Code(f"a {syntax.SYMBOLS[type(op)]} b", a=a, b=b) for op, (a, b) in pairs]


def expecting(
    test: ast.expr, outcome: bool, message: str | None, facts: Facts
) -> list[Edit] | None:
    """Edits after which FX takes `outcome`, and records a check for it where it can."""
    if not needs_value(test, facts) and not asks_for_tensor(test, facts):
        return []
    if asks_for_tensor(test, facts) and facts.mentions(": Optional[", ": Any", ": Union["):
        return None  # TorchScript may need this very test to narrow the type.
    if isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not):
        return expecting(test.operand, not outcome, message, facts)
    if isinstance(test, ast.BoolOp):
        all_needed = isinstance(test.op, ast.And) == outcome
        parts = [expecting(term, outcome, message, facts) for term in test.values]
        if None not in parts and (all_needed or not any(parts[:-1])):
            return [edit for part in parts for edit in part or ()]
        return skipping(test, outcome, facts)
    text = message or ("" if outcome else "not expected: ") + one_line(test, facts)
    holes: dict[str, Hole] = {"outcome": str(outcome), "message": Quoted(text)}
    if facts.value(test).is_tensor:
        return [Replace(test, Code("_expect_tensor(test, outcome, message)", test=test, **holes))]
    bools = checks(test, facts)
    if not bools or (len(bools) > 1 and not outcome):
        return skipping(test, outcome, facts)
    calls = [Code("_expect(test, outcome, message)", test=part, **holes) for part in bools]
    return [Replace(test, Code("test", test=chain("and", calls)))]


def skipping(test: ast.expr, outcome: bool, facts: Facts) -> list[Edit] | None:
    """An edit after which FX takes `outcome` without evaluating the test."""
    witness = traced_name(test, facts)
    if not witness:
        return None
    helper = "_is_symbolic" if reads_contents(test, facts) else "_is_proxy"
    template = f"{helper}(x) or test" if outcome else f"not {helper}(x) and test"
    return [Replace(test, Code(template, x=witness, test=test))]


def traced_name(node: ast.AST, facts: Facts) -> ast.expr | None:
    """A name in the node that FX holds as a Proxy, and that can be read before the node."""
    names = sorted((n for n in ast.walk(node) if isinstance(n, ast.Name)), key=syntax.position)
    for name in names:
        bindings = facts.definitions.reaching(name)
        outside = not any(syntax.contains(node, binding) for binding in bindings)
        if outside and facts.definitions.is_bound(name) and facts.value(name).is_proxy:
            return name
    own = (n for n in ast.walk(node) if isinstance(n, ast.Attribute))
    return next((n for n in own if facts.stores(n) and facts.value(n).is_proxy), None)


def one_line(test: ast.expr, facts: Facts) -> str:
    return " ".join(facts.text(test).replace("\\\n", " ").split())

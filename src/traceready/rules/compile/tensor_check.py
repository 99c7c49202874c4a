import ast
from itertools import pairwise

from traceready.editing.edits import (
    Code,
    Edit,
    Fix,
    Hole,
    Insert,
    Nest,
    Quoted,
    Replace,
    call_of,
    chain,
    fix,
)
from traceready.rules import Cause, Facts, Hit, rule, syntax
from traceready.rules.shared import conditions
from traceready.rules.shared.branches import ends_by_raising, has_own_lines

_EXACT = 256  # Every floating-point type holds the ints up to this one.


@rule(Cause.TENSOR_RAISE, remedy="under `torch.compiler.is_compiling()`, use `torch._assert_async`")
def tensor_check(check: ast.If | ast.Assert | ast.Expr, facts: Facts) -> Hit | None:
    """A compiled graph cannot decide in Python whether to raise on the contents of a tensor."""
    if not (parts := _parts(check, facts)):
        return None
    test, outcome, message = parts
    if "compiling(" in facts.text(test) or not _has_contents(test, facts):
        return None
    if isinstance(check, ast.Assert) and _compiles_as_it_is(check, facts):
        return None
    change = _asserted(check, test, outcome, syntax.string(message), facts)
    return Hit(test, "this check on the contents of a tensor breaks a compiled graph", change)


def _parts(check: ast.stmt, facts: Facts) -> tuple[ast.expr, bool, ast.expr | None] | None:
    """The test of a check, the outcome with which it passes, and its message."""
    match check:
        case ast.Assert(test, message):
            return test, True, message
        case ast.Expr(ast.Call(args=[test, *_]) as call) if facts.calls(call, "torch._assert"):
            return test, True, syntax.argument(call, 1, "message")
        case ast.If(test) if ends_by_raising(check.body) != ends_by_raising(check.orelse):
            outcome = ends_by_raising(check.orelse)
            match (check.orelse if outcome else check.body)[-1]:
                case ast.Raise(ast.Call(args=[message, *_])) | ast.Assert(_, message):
                    return test, outcome, message
                case ast.Raise():
                    return test, outcome, None
    return None


def _bare(test: ast.expr, facts: Facts) -> ast.expr:
    """The tensor inside `bool(t)` or `t.item()`, or inside the helper of an earlier fix."""
    if isinstance(test, ast.Call) and facts.called_name(test).startswith("_expect_tensor"):
        return test.args[0] if test.args else test
    inner = syntax.method_call(test, "item") or facts.cast_of(test, "builtins.bool")
    return _bare(inner, facts) if inner else test


def _has_contents(test: ast.expr, facts: Facts) -> bool:
    if isinstance(test, ast.BoolOp):
        return any(_has_contents(term, facts) for term in test.values)
    if isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not):
        return _has_contents(test.operand, facts)
    return conditions.reads_contents(_bare(test, facts), facts)


def _compiles_as_it_is(check: ast.Assert, facts: Facts) -> bool:
    """Dynamo turns an `assert` into a node if its message is constant and it has one plain jump."""
    *earlier, last = check.test.values if isinstance(check.test, ast.BoolOp) else [check.test]
    if check.msg and syntax.string(check.msg) is None:
        return False
    is_negated = isinstance(last, ast.UnaryOp) and isinstance(last.op, ast.Not)
    has_jumps = isinstance(last, ast.BoolOp) or len(getattr(last, "ops", ())) > 1
    is_python = facts.called_name(last).startswith(("equal", "allclose", "_expect_tensor"))
    return not (
        is_negated or has_jumps or is_python or any(_has_contents(t, facts) for t in earlier)
    )


def _asserted(
    check: ast.stmt, test: ast.expr, outcome: bool, message: str | None, facts: Facts
) -> Fix | None:
    """Keep the check for eager, and give a compiled graph an assertion in its place."""
    passes = outcome
    while isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not):
        test, outcome = test.operand, not outcome
    terms = test.values if isinstance(test, ast.BoolOp) else [test]
    needs_all = not isinstance(test, ast.BoolOp) or isinstance(test.op, ast.And) == outcome
    read = [term for term in terms if _has_contents(term, facts)]
    plain = [term for term in terms if term not in read and not _skips_tracers(term, facts)]
    doubts = ["the handler is not meant to catch this"] if facts.is_in_try(check) else []
    tensors = [one for term in read if (one := _holds(term, outcome, doubts, facts))]
    if len(tensors) < len(read) or not all(_can_repeat(term, facts) for term in plain):
        return None
    texts = [_described(term, outcome, facts) for term in read]
    if not needs_all:
        tensors, texts = [_joined("or", tensors)], [", or ".join(texts)]
    steps = [
        Code("torch._assert_async(tensor, text)", tensor=tensor, text=Quoted(message or text))
        for tensor, text in zip(tensors, texts, strict=True)
    ]
    holes: dict[str, Hole] = {f"step_{at}": step for at, step in enumerate(steps)}
    doubt, block = next(iter(doubts), None), "\n".join(holes)
    is_lone = not isinstance(check, ast.If) or not (check.orelse or facts.is_elif(check))
    if is_lone and not plain and has_own_lines(check, facts):
        edit = Nest([check], Code("not torch.compiler.is_compiling()"), Code(block, **holes))
        return fix(edit, assuming=doubt)
    if plain and not needs_all:  # The contents matter only where no other term has decided.
        holes["undecided"] = chain("and", [_negated(t) if outcome else t for t in plain])
        block = f"if undecided:\n    {block}"
    block = "if torch.compiler.is_compiling():\n    " + block.replace("\n", "\n    ")
    gate = (
        "torch.compiler.is_compiling() or a"
        if outcome
        else "not torch.compiler.is_compiling() and a"
    )
    gates: list[Edit] = [Replace(t, Code(gate, a=t)) for t in (read if needs_all else read[:1])]
    place = _once_passed(check, passes, Code(block, **holes), facts)
    return fix(*gates, place, assuming=doubt) if place else None


def _skips_tracers(term: ast.expr, facts: Facts) -> bool:
    """Whether an earlier fix has added this term. It decides nothing under compile."""
    name = facts.called_name(getattr(term, "operand", term))
    return name.startswith(("_is_symbolic", "_is_proxy"))


def _can_repeat(term: ast.expr, facts: Facts) -> bool:
    name = facts.called_name(getattr(term, "operand", term))
    return name.startswith("_expect") or facts.uses.is_pure(term)


def _negated(term: ast.expr) -> Hole:
    match term:
        case ast.UnaryOp(ast.Not(), operand):
            return operand
        case ast.Compare(value, [ast.Is()]) if syntax.is_none_test(term):
            return Code("value is not None", value=value)
    return Code("not term", term=term)


def _described(test: ast.expr, outcome: bool, facts: Facts) -> str:
    if isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not):
        return _described(test.operand, not outcome, facts)
    text = conditions.one_line(_bare(test, facts), facts)
    return f"expected: {text}" if outcome else f"not expected: {text}"


def _once_passed(check: ast.stmt, outcome: bool, new: Code, facts: Facts) -> Insert | None:
    """Put `new` where control arrives exactly when the check has passed."""
    if not isinstance(check, ast.If):
        return Insert(check, [new], after=True)
    arms = [check]
    while isinstance(last := syntax.only_statement(arms[-1].orelse), ast.If) and facts.is_elif(
        last
    ):
        arms.append(last)
    if outcome or (check.orelse and len(arms) == 1):
        return Insert((check.body if outcome else check.orelse)[0], [new])
    while facts.is_elif(arms[0]) and isinstance(outer := facts.parent(arms[0]), ast.If):
        arms.insert(0, outer)
    all_raise = not arms[-1].orelse and all(ends_by_raising(arm.body) for arm in arms)
    return Insert(arms[0], [new], after=True) if all_raise else None


def _holds(test: ast.expr, outcome: bool, doubts: list[str], facts: Facts) -> Hole | None:
    """A tensor that is not zero exactly when the test has this outcome. It adds to `doubts`."""
    test = _bare(test, facts)
    if isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not):
        return _holds(test.operand, not outcome, doubts, facts)
    if isinstance(test, ast.BoolOp):
        parts = [one for term in test.values if (one := _holds(term, outcome, doubts, facts))]
        operator = "and" if isinstance(test.op, ast.And) == outcome else "or"
        return _joined(operator, parts) if len(parts) == len(test.values) else None
    tensor = _as_tensor(test, doubts, facts) if facts.uses.is_pure(test) else None
    # `~` would be wrong for an int, and `any` of a uint8 mask gives one.
    return tensor if outcome or not tensor else Code("a.logical_not()", a=tensor)


def _as_tensor(test: ast.expr, doubts: list[str], facts: Facts) -> Hole | None:
    if isinstance(test, ast.Call) and facts.calls(test, "torch.allclose"):
        return Code("a.all()", a=call_of(Code("torch.isclose"), test.args, syntax.keywords(test)))
    if not isinstance(test, ast.Compare):
        return test if facts.value(test).is_tensor else None
    written = [test.left, *test.comparators]
    sides = [_bare(facts.cast_of(side, "builtins.float") or side, facts) for side in written]
    numbers = [syntax.number(side) for side in sides if not facts.value(side).is_tensor]
    if sides != written and not all(
        n is not None and n % 1 == 0 and abs(n) <= _EXACT for n in numbers
    ):
        doubts.append("comparing in the tensor's precision gives the same answer")
    parts: list[Hole] = []
    for operator, (a, b) in zip(test.ops, pairwise(sides), strict=True):
        symbol = syntax.SYMBOLS.get(type(operator))
        if not symbol or not (facts.value(a).is_tensor or facts.value(b).is_tensor):
            return None
        parts.append(Code(f"a {symbol} b", a=a, b=b))
    return chain("&", parts)


def _joined(operator: str, tensors: list[Hole]) -> Hole:
    joined = tensors[0]
    for tensor in tensors[1:]:
        joined = Code(f"torch.logical_{operator}(a, b)", a=joined, b=tensor)
    return joined

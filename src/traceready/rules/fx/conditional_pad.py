import ast

from traceready.editing.edits import Code, Edit, Fix, Hole, Replace, call_of, fix
from traceready.rules import Cause, Facts, Hit, rule, syntax
from traceready.rules.shared.branches import next_return, padding_in
from traceready.rules.shared.python_uses import later_need_of_a_shape


@rule(
    Cause.CONDITIONAL_PAD,
    remedy="pad always, by an amount that may be 0, such as `(k - n % k) % k`",
)
def conditional_pad(branch: ast.If, facts: Facts) -> Hit | None:
    """A capture keeps only the arm of "pad if needed" that the example took."""
    call = padding_in(branch, facts)
    if not call:
        return None
    message = "a graph pads only if the example needed it"
    return Hit(
        branch.test, message, None if facts.is_elif(branch) else _always(branch, call, facts)
    )


def _always(branch: ast.If, call: ast.Call, facts: Facts) -> Fix | None:
    *steps, last = branch.body
    amounts = syntax.argument(call, 1, "pad")
    terms = syntax.operands(facts.definitions.assigned(branch.test) or branch.test, ast.Or)
    if not isinstance(amounts, syntax.Display) or not facts.uses.is_pure(branch.test):
        return None
    if not all(facts.uses.is_pure(step) and _stays_inside(step, branch, facts) for step in steps):
        return None
    tested = [_zero_unless(term) for term in terms]
    zeros = {_spelling(found[0], facts) for found in tested if found}
    new: list[Hole] = []
    for amount in amounts.elts:
        if syntax.number(amount) == 0 or (None not in tested and _is_zero(amount, zeros, facts)):
            new.append(amount)
        elif len(terms) == 1 and (step := _step_of(amount, zeros, facts)):
            new.append(Code("amount % step", amount=amount, step=step))
        elif len(terms) == 1 and _is_shortfall(amount, terms[0], facts):
            new.append(Code("_size_max(amount, 0)", amount=amount))
        else:
            return None
    ends, parts = facts.uses.ends(call, facts.uses.carries_memory), syntax.walk(*branch.body)
    doubt, mode = None, syntax.argument(call, 2, "mode")
    if facts.analysis.evidence and any(f and f[1] and facts.value(f[0]).signed for f in tested):
        return None
    if any(found and found[1] and not facts.value(found[0]).natural for found in tested):
        doubt = "the amount is never negative"
    elif (
        isinstance(last, ast.Return)
        or any(map(facts.may_change, ends))
        or _is_changed_later(branch, facts)
    ):
        doubt = "changing a copy of the tensor is as good as changing the tensor"
    elif (mode and syntax.string(mode) != "constant") or any(map(facts.may_be_unset, parts)):
        doubt = "this pad also runs on the inputs that did not need it"
    elif use := later_need_of_a_shape(branch, facts):
        doubt = f"{use} accepts a traced size"
    statement: Code | ast.stmt = last
    if new != amounts.elts:
        options = {k: v for k, v in syntax.keywords(call).items() if k != "pad"}
        sides = Code("[a]" if isinstance(amounts, ast.List) else "(a,)", a=new)
        padded = call_of(call.func, [call.args[0], sides, *call.args[2:]], options)
        template = "return padded" if isinstance(last, ast.Return) else "x = padded"
        statement = Code(template, x=call.args[0], padded=padded)
    edits: list[Edit] = [Replace(branch, [*steps, statement])]
    if isinstance(last, ast.Return) and (after := next_return(branch, facts)):
        edits.append(Replace(after, []))
    return fix(*edits, assuming=doubt)


def _is_changed_later(branch: ast.If, facts: Facts) -> bool:
    """Whether an older tensor, which may be the one that was not padded, changes in place."""
    return any(
        syntax.position(name) > syntax.end_position(branch)
        and facts.value(name).may_be_tensor
        and any(
            syntax.position(b) < syntax.position(branch) for b in facts.definitions.reaching(name)
        )
        for name in facts.function.index.of(ast.Name)
        if facts.uses.is_written(name)
    )


def _stays_inside(step: ast.stmt, branch: ast.If, facts: Facts) -> bool:
    """Whether this only names a number, for the branch alone."""
    name = syntax.only_target(step)
    assert isinstance(name, ast.Name)
    reads = facts.definitions.readers(name)
    return not facts.bound(name).is_tensor and all(syntax.contains(branch, read) for read in reads)


def _zero_unless(term: ast.expr) -> tuple[ast.expr, bool] | None:
    """What is 0 when the term is false, and whether that needs it not to be negative."""
    match term:
        case ast.Compare(n, [ast.Gt() | ast.NotEq() as op], [bound]) if syntax.number(bound) == 0:
            return n, isinstance(op, ast.Gt)
        case ast.Compare(ast.BinOp(_, ast.Mod(), ast.Constant(2)), [ast.Eq()], [ast.Constant(1)]):
            return term.left, False
    return None if isinstance(term, ast.Compare | ast.BoolOp | ast.UnaryOp) else (term, False)


def _spelling(node: ast.expr, facts: Facts) -> str:
    return ast.dump(facts.expanded(node))


def _is_zero(node: ast.expr, zeros: set[str], facts: Facts) -> bool:
    node = facts.expanded(node)
    if syntax.number(node) == 0 or ast.dump(node) in zeros:
        return True
    if not isinstance(node, ast.BinOp):
        return False
    if isinstance(node.op, ast.Mod) and (step := _step_of(node.left, zeros, facts)):
        return syntax.same(step, node.right)
    if not _is_zero(node.left, zeros, facts):
        return False
    if isinstance(node.op, ast.FloorDiv | ast.Mult | ast.Mod):
        return bool(syntax.number(node.right))
    return isinstance(node.op, ast.Add | ast.Sub) and _is_zero(node.right, zeros, facts)


def _step_of(amount: ast.expr, zeros: set[str], facts: Facts) -> ast.expr | None:
    """`k` in `k - n % k`, where the branch tests `n % k`."""
    match facts.expanded(amount):
        case ast.BinOp(step, ast.Sub(), rest) if _spelling(rest, facts) in zeros:
            match facts.expanded(rest):
                case ast.BinOp(op=ast.Mod(), right=divisor) if syntax.same(step, divisor):
                    return step
    return None


def _is_shortfall(amount: ast.expr, test: ast.expr, facts: Facts) -> bool:
    """Whether this is `m - n`, where the branch tests `n < m`."""
    match test:
        case ast.Compare(n, [ast.Lt()], [m]) | ast.Compare(m, [ast.Gt()], [n]):
            return syntax.same(facts.expanded(amount), ast.BinOp(m, ast.Sub(), n))
    return False

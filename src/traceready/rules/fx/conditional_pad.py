import ast

from traceready.analysis import syntax
from traceready.analysis.facts import Facts
from traceready.analysis.values import Traced
from traceready.editing.edits import Code, Fix, Hole, Replace, call_of, fix
from traceready.rules.registry import Hit, rule
from traceready.targets import EXPORT, FX, ONNX, TRACE

_PAD = "torch.nn.functional.pad"


@rule(
    "conditional-pad",
    on=ast.If,
    breaks={FX},
    silent={TRACE, EXPORT, ONNX},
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


def padding_in(branch: ast.If, facts: Facts) -> ast.Call | None:
    """The call in `if <sizes>: x = F.pad(x, ...)`."""
    statement = syntax.only_statement(branch.body)
    call, target = getattr(statement, "value", None), syntax.only_target(statement)
    if branch.orelse or not isinstance(call, ast.Call) or not facts.calls(call, _PAD):
        return None
    value = facts.value(branch.test)
    sized = value.traced is Traced.INPUT and not value.contents and not value.is_tensor
    return call if sized and target and call.args and syntax.same(target, call.args[0]) else None


def _always(branch: ast.If, call: ast.Call, facts: Facts) -> Fix | None:
    amounts = syntax.argument(call, 1, "pad")
    terms = syntax.operands(facts.definitions.assigned(branch.test) or branch.test, ast.Or)
    tested = [_zero_unless(term) for term in terms]
    if not isinstance(amounts, syntax.Display) or not facts.uses.is_pure(branch.test):
        return None
    zeros = {ast.dump(found[0]) for found in tested if found}
    new: list[Hole] = []
    for amount in amounts.elts:
        if _is_zero(amount, zeros, facts):
            new.append(amount)
        elif len(terms) == 1 and (step := _step_of(amount, zeros)):
            new.append(Code("amount % step", amount=amount, step=step))
        else:
            return None
    if None in tested:
        return None
    doubt = None
    if any(found and found[1] and not facts.value(found[0]).natural for found in tested):
        doubt = "the amount is never negative"
    elif facts.uses.is_ever_written(call):
        doubt = "changing a copy of the tensor is as good as changing the tensor"
    statement: Code | ast.stmt = branch.body[0]
    if new != amounts.elts:
        options = {k: v for k, v in syntax.keywords(call).items() if k != "pad"}
        padded = call_of(call.func, [call.args[0], Code("[a]", a=new), *call.args[2:]], options)
        statement = Code("x = padded", x=call.args[0], padded=padded)
    return fix(Replace(branch, [statement]), assuming=doubt)


def _zero_unless(term: ast.expr) -> tuple[ast.expr, bool] | None:
    """What is 0 when the term is false, and whether that needs it not to be negative."""
    if not isinstance(term, ast.Compare):
        return None if isinstance(term, ast.BoolOp | ast.UnaryOp) else (term, False)
    operator, bound, left = type(term.ops[0]), syntax.number(term.comparators[0]), term.left
    if len(term.ops) == 1 and bound == 0 and operator in (ast.Gt, ast.NotEq):
        return left, operator is ast.Gt
    match term:
        case ast.Compare(ast.BinOp(_, ast.Mod(), ast.Constant(2)), [ast.Eq()], [ast.Constant(1)]):
            return left, False
    return None


def _is_zero(node: ast.expr, zeros: set[str], facts: Facts) -> bool:
    if syntax.number(node) == 0 or ast.dump(node) in zeros:
        return True
    if source := facts.definitions.assigned(node):
        return facts.definitions.unchanged(source, source, node) and _is_zero(source, zeros, facts)
    if not isinstance(node, ast.BinOp) or not _is_zero(node.left, zeros, facts):
        return False
    if isinstance(node.op, ast.FloorDiv | ast.Mult | ast.Mod):
        return bool(syntax.number(node.right))
    return isinstance(node.op, ast.Add | ast.Sub) and _is_zero(node.right, zeros, facts)


def _step_of(amount: ast.expr, zeros: set[str]) -> ast.expr | None:
    """`k` in `k - n % k`, where the branch tests `n % k`."""
    match amount:
        case ast.BinOp(step, ast.Sub(), ast.BinOp(op=ast.Mod(), right=divisor) as rest):
            return step if ast.dump(rest) in zeros and syntax.same(step, divisor) else None
    return None

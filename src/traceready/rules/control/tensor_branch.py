import ast

from traceready.analysis import syntax
from traceready.analysis import vocabulary as torch_words
from traceready.analysis.facts import Facts
from traceready.editing.edits import Code, Fix, Hole, Replace, fix
from traceready.rules.fx import conditions
from traceready.rules.fx.raise_on_shape import usual_outcome
from traceready.rules.registry import Hit, rule
from traceready.targets import EXPORT, FX, ONNX, TRACE

_CAN_BE_INFINITE = torch_words.words(
    "div divide reciprocal log log2 log10 log1p sqrt rsqrt pow exp acos asin atanh norm std inverse"
)


@rule(
    "tensor-branch",
    on=(ast.If, ast.IfExp, ast.While),
    breaks={FX, EXPORT, ONNX},
    silent={TRACE},
    remedy="use `torch.cond`, or `torch.where` on arms that are finite for every input",
)
def tensor_branch(branch: ast.If | ast.IfExp | ast.While, facts: Facts) -> Hit | None:
    """A branch on the contents of a tensor is captured as the arm that the example took."""
    if not conditions.needs_value(branch.test, facts):
        return None
    if not conditions.reads_contents(branch.test, facts):
        return None
    if isinstance(branch, ast.If) and usual_outcome(branch, facts) is not None:
        return None
    change = None if isinstance(branch, ast.While) else _selected(branch, facts)
    return Hit(branch.test, "a graph keeps only the arm that the example took", change)


def _selected(branch: ast.If | ast.IfExp, facts: Facts) -> Fix | None:
    condition, arms = _condition(branch.test, facts), _arms(branch, facts)
    if not condition or not arms:
        return None
    template, taken, other = arms
    if not all(facts.uses.is_pure(arm) and _is_finite(arm, facts) for arm in (taken, other)):
        return None
    if not all(facts.value(arm).is_tensor or facts.value(arm).traced for arm in (taken, other)):
        return None
    chosen = Code("torch.where(condition, a, b)", condition=condition, a=taken, b=other)
    target = syntax.only_target(branch.body[0]) if isinstance(branch, ast.If) else None
    new = Code(template, chosen=chosen, target=target or "")
    return fix(Replace(branch, new), assuming="both arms give the same shape and type")


def _condition(test: ast.expr, facts: Facts) -> Hole | None:
    """The test as a tensor of bools."""
    if inner := syntax.method_call(test, "item") or facts.cast_of(test, "builtins.bool"):
        return _condition(inner, facts)
    if isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not):
        operand = _condition(test.operand, facts)
        return Code("~condition", condition=operand) if operand else None
    if isinstance(test, ast.BoolOp) or not facts.value(test).is_tensor:
        return None
    is_bool = isinstance(test, ast.Compare) or facts.called_name(test) in ("any", "all", "isnan")
    return test if is_bool else Code("value != 0", value=test)


def _arms(branch: ast.If | ast.IfExp, facts: Facts) -> tuple[str, ast.expr, ast.expr] | None:
    """A template for what the branch does with the chosen value, and the two values."""
    if isinstance(branch, ast.IfExp):
        return "chosen", branch.body, branch.orelse
    first, second = syntax.only_statement(branch.body), syntax.only_statement(branch.orelse)
    if facts.is_elif(branch):
        return None
    match first, second:
        case ast.Return(ast.expr() as taken), ast.Return(ast.expr() as other):
            return "return chosen", taken, other
        case ast.Assign([ast.Name(id=a)], taken), ast.Assign([ast.Name(id=b)], other) if a == b:
            return "target = chosen", taken, other
        case ast.Assign([ast.Name(id=name)], taken), None if not branch.orelse:
            reads = facts.function.index.reads.get(name, [])
            old = next((read for read in reads if syntax.contains(branch, read)), None)
            return ("target = chosen", taken, old) if old else None
    return None


def _is_finite(arm: ast.expr, facts: Facts) -> bool:
    """`where` sends a zero gradient into the other arm, and zero times infinity is NaN."""
    for part in ast.walk(arm):
        if isinstance(part, ast.BinOp) and isinstance(part.op, ast.Div | ast.Pow):
            is_power = isinstance(part.op, ast.Pow)
            whole = isinstance(exponent := syntax.number(part.right), int) and exponent > 0
            if (is_power and not whole) or (not is_power and syntax.number(part.right) is None):
                if facts.value(part).traced:
                    return False
        elif isinstance(part, ast.Call) and facts.uses.operation(part) in _CAN_BE_INFINITE:
            return False
    return True

import ast

from traceready.analysis import vocabulary
from traceready.editing.edits import Code, Fix, Hole, Replace, chain, first_helpful, fix
from traceready.rules import Cause, Facts, Hit, rule, syntax
from traceready.rules.shared import conditions
from traceready.rules.shared.branches import usual_outcome
from traceready.rules.shared.graph_forms import graph_form, storing_form
from traceready.rules.shared.shortcuts import without_shortcut

_MEASURES = {"max": "peak", "amax": "peak", "min": "lowest", "sum": "total", "abs": "magnitude"}
_CAN_BE_INFINITE = vocabulary.words(
    "div divide reciprocal log log2 log10 log1p sqrt rsqrt pow exp acos asin atanh norm std inverse"
)


@rule(
    Cause.TENSOR_BRANCH | Cause.PROXY | Cause.UNRECORDED,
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
    change, causes = None, None
    if conditions.is_gated(branch.test):
        causes = Cause.PROXY | Cause.UNRECORDED
    else:
        selected = None if isinstance(branch, ast.While) else _selected(branch, facts)
        operator = selected or graph_form(branch, facts, Cause.TENSOR_BRANCH)
        change = first_helpful(
            without_shortcut(branch, facts), operator or storing_form(branch, facts)
        )
    return Hit(branch.test, "a graph keeps only the arm that the example took", change, causes)


def _selected(branch: ast.If | ast.IfExp, facts: Facts) -> Fix | None:
    condition, arms = _condition(branch.test, facts), _arms(branch, facts)
    if not condition or not arms or not facts.uses.is_pure(branch.test):
        return None
    template, *values = arms
    if not all(facts.uses.is_pure(arm) and facts.value(arm).traced for arm in values):
        return None
    steps: list[Code] = []
    names: dict[str, str] = {}
    if any(_divides_by_a_tensor(arm, facts) for arm in values):  # The test is then needed twice.
        if not isinstance(branch, ast.If):
            return None
        condition = _named(branch.test, condition, values, steps, names, facts)
    taken = _harmless(values[0], condition, names, facts)
    other = _harmless(values[1], Code("~condition", condition=condition), names, facts)
    if not taken or not other:
        return None
    chosen = Code("torch.where(condition, a, b)", condition=condition, a=taken, b=other)
    step = branch.body[0] if isinstance(branch, ast.If) else None
    target = getattr(step, "target", None) or syntax.only_target(step)
    last = Code(template, chosen=chosen, target=target or "")
    edits = [Replace(branch, [*steps, last] if steps else last)]
    if isinstance(step, ast.Return) and not branch.orelse:
        edits.append(Replace(facts.function.block(branch)[-1], []))
    in_place = ", and nothing else sees the change in place" * isinstance(step, ast.AugAssign)
    return fix(
        *edits,
        assuming=f"both arms give the same shape and type{in_place}",
        claims=[f"{facts.function.key}: names"] if steps else [],
    )


def _divides_by_a_tensor(arm: ast.expr, facts: Facts) -> bool:
    quotients = (p for p in ast.walk(arm) if isinstance(p, ast.BinOp) and type(p.op) is ast.Div)
    return any(facts.value(quotient.right).is_tensor for quotient in quotients)


def _named(
    test: ast.expr,
    condition: Hole,
    arms: list[ast.expr],
    steps: list[Code],
    names: dict[str, str],
    facts: Facts,
) -> str:
    """Add `steps` that name the test, and a measure that it shares with an arm, as in `names`."""
    if isinstance(test, ast.Compare) and condition is test and isinstance(test.left, ast.Call):
        measure = ast.dump(test.left)
        if any(ast.dump(part) == measure for part in syntax.walk(*arms)):
            word = facts.called_name(test.left)
            names[measure] = facts.fresh_name(_MEASURES.get(word, word or "measure"))
            steps.append(Code("name = value", name=names[measure], value=test.left))
            symbol = syntax.SYMBOLS.get(type(test.ops[0]))
            if symbol and len(test.ops) == 1:
                condition = Code(f"a {symbol} b", a=names[measure], b=test.comparators[0])
    name = facts.fresh_name("applies")
    steps.append(Code("name = value", name=name, value=condition))
    return name


def _condition(test: ast.expr, facts: Facts) -> Hole | None:
    """The test as a tensor of bools."""
    if inner := syntax.method_call(test, "item") or facts.cast_of(test, "builtins.bool"):
        return _condition(inner, facts)
    if isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not):
        operand = _condition(test.operand, facts)
        return Code("~condition", condition=operand) if operand else None
    if isinstance(test, ast.BoolOp):
        terms = [term for value in test.values if (term := _condition(value, facts))]
        symbol = "&" if isinstance(test.op, ast.And) else "|"
        return chain(symbol, terms) if len(terms) == len(test.values) else None
    if isinstance(test, ast.Compare) and len(test.ops) == 1 and type(test.ops[0]) in syntax.SYMBOLS:
        sides = [test.left, test.comparators[0]]
        a, b = (
            syntax.method_call(side, "item") or facts.cast_of(side, "builtins.float") or side
            for side in sides
        )
        if [a, b] != sides and (facts.value(a).is_tensor or facts.value(b).is_tensor):
            return Code(f"a {syntax.SYMBOLS[type(test.ops[0])]} b", a=a, b=b)
    if not facts.value(test).is_tensor:
        return None
    is_bool = isinstance(test, ast.Compare) or facts.called_name(test) in ("any", "all", "isnan")
    return test if is_bool else Code("value != 0", value=test)


def _arms(branch: ast.If | ast.IfExp, facts: Facts) -> tuple[str, ast.expr, ast.expr] | None:
    """A template for what the branch does with the chosen value, and the two values."""
    if isinstance(branch, ast.IfExp):
        return "chosen", branch.body, branch.orelse
    first, second = syntax.only_statement(branch.body), syntax.only_statement(branch.orelse)
    block = facts.function.block(branch)
    if facts.is_elif(branch):
        return None
    if isinstance(first, ast.Return) and not branch.orelse and block[-2:-1] == [branch]:
        second = block[-1]
    match first, second:
        case ast.Return(ast.expr() as taken), ast.Return(ast.expr() as other):
            return "return chosen", taken, other
        case ast.Assign([ast.Name(id=a)], taken), ast.Assign([ast.Name(id=b)], other) if a == b:
            return "target = chosen", taken, other
        case ast.Assign([ast.Name(id=name)], taken), None if not branch.orelse:
            reads = facts.function.index.reads.get(name, [])
            old = next((read for read in reads if syntax.contains(branch, read)), None)
            return ("target = chosen", taken, old) if old else None
        case ast.AugAssign(ast.Name() as target, operator, value), None if not branch.orelse:
            return "target = chosen", ast.BinOp(target, operator, value), target
    return None


def _harmless(arm: ast.expr, condition: Hole, names: dict[str, str], facts: Facts) -> Hole | None:
    """The arm in a form that is finite even where it is not chosen. There it divides by 1."""
    if name := names.get(ast.dump(arm)):
        return name if _is_finite(arm, facts) else None
    if not isinstance(arm, ast.BinOp) or type(arm.op) not in syntax.SYMBOLS:
        return arm if _is_finite(arm, facts) else None
    left, right = (_harmless(side, condition, names, facts) for side in (arm.left, arm.right))
    if isinstance(arm.op, ast.Div) and facts.value(arm.right).is_tensor and right:
        right = Code("torch.where(condition, divisor, 1)", condition=condition, divisor=right)
    elif isinstance(arm.op, ast.Div) and syntax.number(arm.right) is None:
        right = None if facts.value(arm.right).traced else right
    if not left or not right:
        return None
    is_same = (left, right) == (arm.left, arm.right) and hasattr(arm, "lineno")
    return arm if is_same else Code(f"a {syntax.SYMBOLS[type(arm.op)]} b", a=left, b=right)


def _is_finite(arm: ast.expr, facts: Facts) -> bool:
    """Whether the arm stays finite. If not, its zero gradient from `where` would become NaN."""
    for part in ast.walk(arm):
        if isinstance(part, ast.BinOp) and isinstance(part.op, ast.Div | ast.Pow):
            n = syntax.number(part.right)
            is_tame = n is not None if isinstance(part.op, ast.Div) else type(n) is int and n > 0
            if not is_tame and facts.value(part).traced:
                return False
        elif isinstance(part, ast.Call) and facts.uses.operation(part) in _CAN_BE_INFINITE:
            return False
    return True

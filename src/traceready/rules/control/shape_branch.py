import ast

from traceready.editing.edits import Fix, fix
from traceready.rules import Cause, Facts, Hit, Kind, rule, syntax
from traceready.rules.shared import arithmetic, conditions
from traceready.rules.shared.branches import cached_name, padding_in, usual_outcome

_SELECTIONS = ("nonzero", "argwhere", "unique", "masked_select")
_CAUSES = Cause.SIZE_BRANCH | Cause.PROXY


@rule(
    _CAUSES | Cause.TENSOR_BRANCH,
    remedy="write one path for all sizes, or let `traceready.prepare` keep one behind a guard",
)
def shape_branch(branch: ast.If | ast.IfExp | ast.While, facts: Facts) -> Hit | None:
    """A branch on a size or a rank is captured as the arm that the example took."""
    test = branch.test
    if not conditions.needs_value(test, facts) or conditions.reads_contents(test, facts):
        return None
    terms = test.values if isinstance(test, ast.BoolOp) else [test]
    values = [facts.value(term) for term in terms if facts.value(term).is_proxy]
    if "is_cuda" in facts.text(test) and "cuda(" in facts.text(branch):
        return None
    if isinstance(branch, ast.If) and (
        usual_outcome(branch, facts) is not None
        or padding_in(branch, facts)
        or cached_name(branch, facts)
    ):
        return None
    sizes = [
        part for part in ast.walk(test) if isinstance(part, ast.expr) and _is_size(part, facts)
    ]
    if not sizes and not any(value.kind is Kind.BOOL for value in values):
        return None
    if not sizes and not any(isinstance(part, ast.Attribute) for part in ast.walk(test)):
        return None  # A flag that is passed in.
    levels = (arithmetic.follows_size(size, facts) or facts.value(size).traced for size in sizes)
    traced = max(levels, default=None)
    causes = (arithmetic.causes(traced) or _CAUSES) if traced else Cause.PROXY
    if any(_counts_a_selection(size, facts) for size in sizes):
        causes |= Cause.TENSOR_BRANCH
    change = None if isinstance(branch, ast.While) else _not_empty(test, facts)
    return Hit(test, "a graph keeps only the arm that the example took", change, causes)


def _not_empty(test: ast.expr, facts: Facts) -> Fix | None:
    """Where an arm only serves an empty argument, FX takes the other and records a check."""
    first = test.values[0] if isinstance(test, ast.BoolOp) else test
    match first:
        case ast.Compare(count, [ast.Eq() | ast.NotEq() | ast.Gt() as op], [ast.Constant(0)]):
            tensor = syntax.method_call(count, "numel", "nelement")
            if not isinstance(tensor, ast.Name):
                return None
            if all(isinstance(b, ast.arg) for b in facts.definitions.reaching(tensor)):
                message = f"this graph is not valid for an empty {tensor.id}"
                edits = conditions.expecting(first, not isinstance(op, ast.Eq), message, facts)
                return fix(*edits, cures=Cause.PROXY) if edits else None
    return None


def _counts_a_selection(size: ast.expr, facts: Facts) -> bool:
    """Whether this measures the result of `nonzero` or of a mask, which contents decide."""
    names = (part for part in ast.walk(facts.expanded(size)) if isinstance(part, ast.Name))
    for part in syntax.walk(size, *filter(None, map(facts.definitions.assigned, names))):
        index = facts.expanded(part.slice) if isinstance(part, ast.Subscript) else None
        if isinstance(index, ast.Compare) and facts.value(index).is_tensor:
            return True
        if isinstance(part, ast.Call) and facts.uses.operation(part) in _SELECTIONS:
            return True
    return False


def _is_size(node: ast.expr, facts: Facts) -> bool:
    if not isinstance(node, ast.Name | ast.Call | ast.Attribute | ast.Subscript):
        return False
    value = facts.value(node)
    is_shape = value.kind is Kind.SHAPE and bool(value.traced)
    return value.is_size or (is_shape and not facts.cast_of(facts.parent(node), "builtins.len"))

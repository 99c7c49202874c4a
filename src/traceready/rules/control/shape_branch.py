import ast

from traceready.editing.edits import Fix, fix
from traceready.helpers import IN_EXPORT
from traceready.rules import Cause, Facts, Hit, Kind, Traced, rule, syntax
from traceready.rules.shared import arithmetic, conditions
from traceready.rules.shared.branches import cached_name, padding_in, usual_outcome
from traceready.rules.shared.graph_forms import graph_form
from traceready.rules.shared.graph_forms.tests import has_layers_for_any_size
from traceready.rules.shared.shortcuts import without_shortcut
from traceready.rules.shared.tables import built_afresh

_CAUSES = Cause.SIZE_BRANCH | Cause.PROXY


@rule(
    _CAUSES | Cause.TENSOR_BRANCH,
    remedy="write one path for all sizes; a prepared model merges the two, or guards one",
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
    sizes = [part for part in ast.walk(test) if conditions.is_size(part, facts)]
    if not sizes and not any(value.kind is Kind.BOOL for value in values):
        return None
    if not sizes and not any(isinstance(part, ast.Attribute) for part in ast.walk(test)):
        return None  # A flag that is passed in.
    levels = (arithmetic.follows_size(size, facts) or facts.value(size).traced for size in sizes)
    traced = max(levels, default=None)
    causes = (arithmetic.causes(traced) or _CAUSES) if traced else Cause.PROXY
    change = None if isinstance(branch, ast.While) else _not_empty(test, facts)
    if conditions.is_gated(test):
        causes &= Cause.PROXY | Cause.UNRECORDED
    elif conditions.counts_a_selection(test, facts):
        causes |= Cause.TENSOR_BRANCH
        change = (
            change
            or without_shortcut(branch, facts)
            or graph_form(branch, facts, Cause.TENSOR_BRANCH)
        )
    elif isinstance(branch, ast.If) and traced is Traced.INPUT and not change:
        change = built_afresh(branch, facts)
        if not change and has_layers_for_any_size(branch, facts):
            change = graph_form(branch, facts, Cause.SIZE_BRANCH, gate=IN_EXPORT)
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

import ast

from traceready.editing.edits import fix
from traceready.rules import Cause, Facts, Hit, rule, syntax
from traceready.rules.shared import conditions
from traceready.rules.shared.branches import usual_outcome


@rule(Cause.TENSOR_CHECK | Cause.PROXY, remedy="use `torch._assert`, with a constant message")
def raise_on_shape(branch: ast.If, facts: Facts) -> Hit | None:
    """`if ...: raise` needs a Python bool, which FX does not have."""
    test, outcome = branch.test, usual_outcome(branch, facts)
    if outcome is None:
        return None
    if not conditions.needs_value(test, facts) and not conditions.asks_for_tensor(test, facts):
        return None
    failure = (branch.orelse if outcome else branch.body)[-1]
    if isinstance(failure, ast.Raise | ast.Assert):
        error = failure.exc if isinstance(failure, ast.Raise) else None
        text = syntax.string(error.args[0]) if isinstance(error, ast.Call) and error.args else None
        edits = conditions.expecting(test, outcome, text, facts)
    else:
        edits = conditions.skipping(test, outcome, facts)
    doubt = "the handler is not meant to catch this" if facts.is_in_try(branch) else None
    change = fix(*edits, assuming=doubt) if edits else None
    if conditions.reads_contents(test, facts):
        return Hit(test, "this check needs the contents of a tensor", change)
    return Hit(test, "FX cannot decide this check", change, Cause.PROXY)

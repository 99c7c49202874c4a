import ast

from traceready.analysis import syntax
from traceready.analysis.facts import Facts
from traceready.editing.edits import fix
from traceready.rules.control.logging import is_logging
from traceready.rules.fx import conditions
from traceready.rules.registry import Hit, rule
from traceready.targets import EXPORT, FX, ONNX


@rule(
    "raise-on-shape",
    on=ast.If,
    breaks={FX, EXPORT, ONNX},
    remedy="use `torch._assert(condition, message)`",
)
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
    return Hit(test, "FX cannot decide this check", change, {FX})


def usual_outcome(branch: ast.If, facts: Facts) -> bool | None:
    """The outcome with which work goes on, if the other arm only raises or complains."""
    if _fails(branch.body) or (
        not branch.orelse and all(is_logging(s, facts) for s in branch.body)
    ):
        return False
    return True if _fails(branch.orelse) and not facts.is_elif(branch) else None


def _fails(block: list[ast.stmt]) -> bool:
    last = block[-1] if block else None
    always = isinstance(last, ast.Assert) and getattr(last.test, "value", True) in (False, 0)
    simple = all(isinstance(statement, ast.Expr | ast.Assign) for statement in block[:-1])
    return simple and (always or isinstance(last, ast.Raise))

import ast

from traceready.rules import Cause, Facts, Hit, rule
from traceready.rules.shared import conditions
from traceready.rules.shared.branches import usual_outcome


@rule(Cause.PROXY_TYPE, remedy="test for the other type, as in `isinstance(x, (list, tuple))`")
def tensor_type_test(branch: ast.If | ast.IfExp, facts: Facts) -> Hit | None:
    """A Proxy is no tensor, so FX takes the arm for other values."""
    if facts.analysis.evidence or not conditions.asks_for_tensor(branch.test, facts):
        return None  # A prepared model gives FX the real answer.
    if isinstance(branch, ast.If) and usual_outcome(branch, facts) is not None:
        return None
    if "Proxy" in facts.text(branch.test):
        return None
    return Hit(branch.test, "under FX this is not a tensor, so the graph keeps the other arm")

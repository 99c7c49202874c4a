import ast

from traceready.analysis.facts import Facts
from traceready.analysis.values import Kind
from traceready.editing.edits import Code, Replace, fix
from traceready.rules.registry import Hit, rule
from traceready.targets import SCRIPT


@rule(
    "builtin-sum",
    on=ast.Call,
    names={"sum"},
    breaks={SCRIPT},
    remedy="add the tensors in a loop",
)
def builtin_sum(call: ast.Call, facts: Facts) -> Hit | None:
    """TorchScript's `sum` takes no list of tensors."""
    terms = facts.cast_of(call, "builtins.sum")
    if not terms or (value := facts.value(terms)).kind not in (Kind.LIST, Kind.SEQUENCE):
        return None
    term = value.item()
    if not term.is_tensor and not (term.kind is Kind.UNKNOWN and term.traced):
        return None
    return Hit(call, "TorchScript cannot `sum()` tensors", fix(Replace(call.func, Code("_sum"))))

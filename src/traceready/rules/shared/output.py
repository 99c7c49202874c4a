"""Recognises statements that only print or log."""

import ast

from traceready.analysis import vocabulary
from traceready.rules import Facts, syntax

_FORMATTERS = vocabulary.words("format join keys values items tolist numpy")
_BUILTINS = vocabulary.words("str repr format type sorted range zip enumerate hasattr getattr")


def is_logging(statement: ast.stmt, facts: Facts) -> bool:
    call = statement.value if isinstance(statement, ast.Expr) else None
    if not isinstance(call, ast.Call):
        return False
    return facts.calls(call, "builtins.print", "warnings.warn") or syntax.is_logger_call(call)


def doubt_about(output: ast.stmt, facts: Facts) -> str | None:
    """What a fix assumes if it keeps this statement out of a graph."""
    return "computing this output changes nothing" if may_act(output, facts) else None


def may_act(node: ast.AST, facts: Facts) -> bool:
    """Whether this does more than compute and show a text, so that a graph would miss it."""
    if isinstance(node, ast.NamedExpr | ast.Await | ast.Yield | ast.YieldFrom):
        return True
    if isinstance(node, ast.Call) and not isinstance(facts.parent(node), ast.Expr):
        name, dotted = facts.called_name(node), facts.dotted(node.func)
        is_tame = name in _BUILTINS if dotted else name in _FORMATTERS and not facts.callee(node)
        is_tame |= name.startswith(("_is_symbolic", "_is_proxy", "is_scripting", "isEnabledFor"))
        if not is_tame and not facts.uses.is_pure(node):
            return True
    return any(may_act(child, facts) for child in ast.iter_child_nodes(node))

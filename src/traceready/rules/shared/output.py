"""Recognises statements that only print or log."""

import ast

from traceready.rules import Facts, syntax

_LEVELS = ("debug", "info", "warning", "warn", "error", "critical", "log", "warning_once")


def is_logging(statement: ast.stmt, facts: Facts) -> bool:
    call = statement.value if isinstance(statement, ast.Expr) else None
    if not isinstance(call, ast.Call):
        return False
    if facts.calls(call, "builtins.print", "warnings.warn"):
        return True
    logger = syntax.method_call(call, *_LEVELS)
    return logger is not None and "log" in facts.text(logger).lower()

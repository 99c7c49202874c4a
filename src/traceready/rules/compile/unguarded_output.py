import ast
from itertools import takewhile

from traceready.editing.edits import Code, Edit, Nest, Replace, fix
from traceready.rules import Cause, Facts, Hit, rule, syntax
from traceready.rules.shared.branches import ends_by_raising, has_own_lines
from traceready.rules.shared.output import doubt_about, is_logging, may_act

_STREAMS = [f"sys.{name}.{call}" for name in ("stdout", "stderr") for call in ("write", "flush")]


@rule(Cause.OUTPUT, remedy="put it under `if not torch.compiler.is_compiling():`")
def unguarded_output(statement: ast.Expr, facts: Facts) -> Hit | None:
    """A compiled graph cannot print, log or warn, even through a logger that is switched off."""
    if not _is_output(statement, facts):
        return None
    outer: ast.stmt = statement
    while isinstance(parent := facts.parent(outer), ast.If) and _only_outputs(parent, facts):
        outer = parent
    block = facts.function.block(outer)
    if ends_by_raising(block[block.index(outer) :]):
        return None  # No graph that runs holds it.
    edit: Edit
    if isinstance(outer, ast.If):
        edit = Replace(outer.test, Code("not torch.compiler.is_compiling() and a", a=outer.test))
    elif has_own_lines(statement, facts):
        edit = Nest(_run_from(statement, facts), Code("not torch.compiler.is_compiling()"))
    else:
        edit = Replace(statement, Code("if not torch.compiler.is_compiling():\n    a", a=statement))
    doubt = doubt_about(outer, facts)
    return Hit(statement.value, "this output breaks a compiled graph", fix(edit, assuming=doubt))


def _is_output(statement: ast.stmt, facts: Facts) -> bool:
    call = statement.value if isinstance(statement, ast.Expr) else None
    if not isinstance(call, ast.Call):
        return False
    logger = syntax.method_call(call, "exception")
    is_known = is_logging(statement, facts) or facts.calls(call, "pprint.pprint", *_STREAMS)
    if not is_known and not (logger and "log" in facts.text(logger).lower()):
        return False
    # The project's own logger may keep what it is given, and `logits.log()` is no output.
    owner = getattr(call.func, "value", None)
    return not (owner and (facts.callee(call) or facts.value(owner).may_be_tensor))


def _only_outputs(statement: ast.stmt, facts: Facts) -> bool:
    if isinstance(statement, ast.If):
        return not statement.orelse and all(_only_outputs(s, facts) for s in statement.body)
    return _is_output(statement, facts)


def _run_from(statement: ast.stmt, facts: Facts) -> list[ast.stmt]:
    """The statement, and the plain outputs right below it, which can share its guard."""
    block, lines = facts.function.block(statement), facts.function.module.source.lines

    def can_join(later: ast.stmt) -> bool:
        is_plain = _is_output(later, facts) and not may_act(later, facts)
        is_suppressed = "traceready" in "".join(lines[statement.lineno : later.end_lineno])
        return is_plain and has_own_lines(later, facts) and not is_suppressed

    return [statement, *takewhile(can_join, block[block.index(statement) + 1 :])]

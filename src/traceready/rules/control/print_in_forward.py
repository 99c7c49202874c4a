import ast

from traceready.editing.edits import Code, Define, Fix, Replace, fix
from traceready.rules import Cause, Facts, Hit, rule, syntax
from traceready.rules.shared.conditions import traced_name
from traceready.rules.shared.output import doubt_about, is_logging


@rule(Cause.TENSOR_TO_TEXT | Cause.UNSCRIPTABLE, remedy="log from a forward hook")
def print_in_forward(statement: ast.Expr, facts: Facts) -> Hit | None:
    """Formatting a traced value needs its contents, and TorchScript has no logging."""
    call = statement.value
    if not isinstance(call, ast.Call) or not is_logging(statement, facts):
        return None
    parts = list(ast.walk(call))
    causes = Cause(0)
    if any(_needs_number(part, facts) for part in parts):
        causes |= Cause.TENSOR_TO_TEXT
    scripts = facts.calls(call, "builtins.print", "warnings.warn") and not call.keywords
    if not scripts or any(map(_has_format, parts)):
        causes |= Cause.UNSCRIPTABLE
    if not causes:
        return None
    change = _eager_only(statement, Cause.TENSOR_TO_TEXT in causes, facts)
    return Hit(call, "this output cannot be made while the model is captured", change, causes)


def _has_format(node: ast.AST) -> bool:
    if isinstance(node, ast.FormattedValue):
        return bool(node.format_spec) or node.conversion != -1
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mod):
        return syntax.string(node.left) is not None
    return ":" in (syntax.string(syntax.method_call(node, "format")) or "").partition("{")[2]


def _needs_number(node: ast.AST, facts: Facts) -> bool:
    if _has_format(node):
        inner = (part for part in ast.walk(node) if isinstance(part, ast.Name))
        return any(facts.value(name).traced for name in inner)
    return isinstance(node, ast.Call) and facts.value(node).contents


def _eager_only(statement: ast.Expr, needs_contents: bool, facts: Facts) -> Fix | None:
    function = facts.function
    witness = traced_name(statement, facts) if needs_contents else None
    if needs_contents and not witness:
        return None
    doubt = doubt_about(statement, facts)
    guard = "if not _is_symbolic(x):\n    output" if witness else "output"
    holes = {"x": witness or "", "output": statement}
    if not any(
        isinstance(part, ast.FormattedValue) and _has_format(part) for part in ast.walk(statement)
    ):
        inline = "if not torch.jit.is_scripting():\n    " + guard.replace("\n", "\n    ")
        return fix(Replace(statement, Code(inline, **holes)), assuming=doubt)
    # TorchScript refuses a format spec even in a branch that it does not compile.
    reads = sorted((n for n in ast.walk(statement) if isinstance(n, ast.Name)), key=syntax.position)
    local = [n for n in reads if n.id in function.index.bindings]
    inside = any(
        syntax.contains(statement, b) for n in local for b in facts.definitions.reaching(n)
    )
    if inside or function.outer is not function.module.top or ".__" in facts.text(statement):
        return None
    names = list(dict.fromkeys(name.id for name in local))
    name = facts.fresh_global(f"_log_{syntax.last_name(witness) if witness else function.name}")
    body = guard.replace("\n", "\n    ")
    helper = f"@torch.jit.unused\ndef NAME({', '.join(names)}) -> None:\n    {body}"
    call = Code("if not torch.jit.is_scripting():\n    name(names)", name=name, names=names)
    definition = Define(statement, Code(helper, NAME=name, **holes))
    return fix(definition, Replace(statement, call), claims=[name], assuming=doubt)

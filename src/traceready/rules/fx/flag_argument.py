import ast

from traceready.editing.edits import Code, Quoted, Replace, fix
from traceready.rules import Cause, Facts, Hit, rule

_MAX_DEPTH = 4


@rule(Cause.PROXY, remedy="give the flag to `symbolic_trace` in `concrete_args`")
def flag_argument(name: ast.Name, facts: Facts) -> Hit | None:
    """FX makes a Proxy of each argument of the model, so it cannot branch on a flag."""
    if name.id not in facts.function.flags or facts.analysis.evidence:  # A run has the real value.
        return None
    if not facts.uses.is_condition(name) or (usual := _default(name, facts)) is None:
        return None
    message = Quoted(f"this graph is valid only for {name.id}={usual}")
    new = Code("_expect(flag, usual, message)", flag=name, usual=str(usual), message=message)
    return Hit(name, f"FX cannot branch on `{name.id}`", fix(Replace(name, new)))


def _default(name: ast.Name, facts: Facts, depth: int = 0) -> bool | None:
    """The default of a flag that comes unchanged from the caller of a whole model."""
    function = facts.function
    bindings = facts.definitions.reaching(name)
    usual = function.flags.get(name.id)
    if usual is None or len(bindings) != 1 or not isinstance(bindings[0], ast.arg):
        return None
    if function.name != "forward" or not facts.cls or depth > _MAX_DEPTH:
        return None
    callers = facts.analysis.inference.callers
    if not callers.is_part_of_a_model(facts.cls):
        return usual
    given = [(owner, node) for owner, node in facts.sources(name) if isinstance(node, ast.Name)]
    return usual if any(_default(n, owner, depth + 1) is usual for owner, n in given) else None

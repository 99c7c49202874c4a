import ast

from traceready.analysis import placement
from traceready.editing.edits import Code, Replace, fix
from traceready.rules import Cause, Facts, Hit, rule, syntax


@rule(
    Cause.CONSTANT_FOLDING | Cause.UNRECORDED,
    remedy="compute a new tensor, as in `total = total + part`",
)
def constant_changed_in_place(statement: ast.Assign | ast.AnnAssign, facts: Facts) -> Hit | None:
    """A capture builds a constant once, so what one call writes into it is there in the next."""
    built, target = statement.value, syntax.only_target(statement)
    if not built or type(target) is not ast.Name or not placement.has_builder(facts):
        return None
    ends = facts.uses.ends(built, facts.uses.carries_memory)
    writes = [facts.function.statement(end) for end in ends if facts.uses.is_written(end)]
    if not writes or not placement.fx_constant(built, facts):
        return None
    parts = (part for part in syntax.walk(*writes) if isinstance(part, ast.Name | ast.Call))
    if not any(facts.value(p).traced and not syntax.is_name(p, target.id) for p in parts):
        return None
    if placement.borrows_memory(built, facts):
        message = f"a graph does not change the array that `{target.id}` shares its memory with"
        return Hit(built, message, None, Cause.CONSTANT_FOLDING)
    source = placement.traced_input(statement, facts, certain=False)
    new = Code("_traced_with(built, x).clone()", built=built, x=source or "")
    from_data = "tensor(" in facts.text(built).lower()
    return Hit(
        built,
        f"every call of the graph writes into the same `{target.id}`",
        fix(Replace(built, new)) if source else None,
        None if from_data else Cause.CONSTANT_FOLDING,
    )

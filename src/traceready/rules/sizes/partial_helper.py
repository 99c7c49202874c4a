import ast

from traceready.editing.edits import CompleteHelper, fix
from traceready.helpers import missing_parts
from traceready.rules import Cause, Facts, Hit, Where, rule


@rule(
    Cause.PROXY | Cause.UNRECORDED | Cause.SIZE_SPECIALISED,
    remedy="run `traceready fix` with the targets that you need",
    where=Where.HELPER,
)
def partial_helper(node: ast.FunctionDef, facts: Facts) -> Hit | None:
    """A helper that was written for some targets is, for the others, the code that it replaced."""
    if not (missing := missing_parts(node)):
        return None
    return Hit(
        node, f"`{node.name}` was written for other targets", fix(CompleteHelper(node)), missing
    )

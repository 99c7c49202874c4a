import ast

from traceready.editing.edits import CompleteHelper, fix
from traceready.helpers import HELPERS, missing_parts
from traceready.rules import Cause, Facts, Hit, Where, rule


@rule(
    Cause.PROXY | Cause.UNRECORDED | Cause.SIZE_SPECIALISED,
    remedy="run `traceready fix` on the file that defines it, with these targets",
    where=Where.HELPER | Where.FORWARD,
    names=HELPERS,
)
def partial_helper(node: ast.FunctionDef | ast.Call, facts: Facts) -> Hit | None:
    """A helper that was written for some targets is, for the others, the code that it replaced."""
    if isinstance(node, ast.Call):
        helper = facts.callee(node)
        if not helper or not helper.is_helper or helper.module is facts.function.module:
            return None
        missing = missing_parts(helper.node)
        return (
            Hit(node, f"`{helper.name}` was written for other targets", None, missing)
            if missing
            else None
        )
    if not facts.function.is_helper or not (missing := missing_parts(node)):
        return None
    return Hit(
        node, f"`{node.name}` was written for other targets", fix(CompleteHelper(node)), missing
    )

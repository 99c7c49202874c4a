import ast

from traceready.editing.edits import Code, Replace, fix
from traceready.rules import Cause, Facts, Hit, rule, syntax

_LIBRARY = "torch.utils.checkpoint"


@rule(
    Cause.UNSCRIPTABLE,
    names={"checkpoint", "checkpoint_sequential"},
    remedy="call the layer directly under `if torch.jit.is_scripting():`",
)
def checkpoint_branch(call: ast.Call, facts: Facts) -> Hit | None:
    """TorchScript cannot compile checkpointing, even in a branch that is switched off."""
    if not facts.dotted(call.func).startswith(_LIBRARY):
        return None
    message = "TorchScript cannot compile `checkpoint`"
    branches = (b for b in facts.function.ancestors(call) if isinstance(b, ast.If | ast.IfExp))
    branch = next(branches, None)
    if not branch:
        return Hit(call, message)
    first = [branch.body] if isinstance(branch.body, ast.expr) else branch.body
    in_first = any(syntax.contains(part, call) for part in first)
    returns_early = isinstance(branch, ast.If) and in_first and syntax.exits(branch.body)
    if not branch.orelse and not returns_early:
        return Hit(call, message)
    if "is_scripting" in facts.text(branch.test) or _has_checkpoint(branch, not in_first, facts):
        return Hit(call, message)
    template = (
        "test and not torch.jit.is_scripting()" if in_first else "test or torch.jit.is_scripting()"
    )
    return Hit(call, message, fix(Replace(branch.test, Code(template, test=branch.test))))


def _has_checkpoint(branch: ast.If | ast.IfExp, in_first: bool, facts: Facts) -> bool:
    """Whether this arm calls `checkpoint` whatever happens in it."""
    arm = branch.body if in_first else branch.orelse
    parts = [arm] if isinstance(arm, ast.expr) else [s for s in arm if not isinstance(s, ast.If)]
    return any(facts.dotted(part).startswith(_LIBRARY) for part in syntax.walk(*parts))

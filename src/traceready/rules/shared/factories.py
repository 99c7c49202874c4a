"""What `x.new_zeros` and its kind take over from `x`, besides its device and its type."""

import ast

from traceready.analysis.programs import Sign
from traceready.rules import Facts


def layout_doubt(source: ast.expr, facts: Facts) -> str:
    """The result is sparse if its source is, and under `vmap` has the hidden batch axis too."""
    return f"`{facts.text(source)}` is dense, and not under `vmap`"


def vmap_doubt(source: ast.expr, facts: Facts) -> str | None:
    """For a call that has taken over the layout already."""
    module, programs = facts.function.module, facts.analysis.names.project.programs
    is_used = module.mentions("vmap") or programs.showing(module.path, Sign.VMAP)
    return f"`{facts.text(source)}` is not under `vmap`" if is_used else None

"""Export's reasoning on sizes, in the form that a compiled graph can use.

A backend generates code for the layouts that it has traced. So, unlike under export, each question
of an operator that cannot be proved is guarded. The gain is in short formulas and quick proofs.
"""

from typing import Any

from traceready.backends.export.symbolic.private import is_size_oblivious
from traceready.backends.export.symbolic.sizes import Sizes

_KEPT = "traceready_sizes"


class _CompiledSizes(Sizes):
    least_limit = 2  # Dynamo guards the range of each size.

    def _count_of_facts(self) -> int:
        """Dynamo makes the symbols of an input only when the model first uses it."""
        return super()._count_of_facts() + len(self.env.var_to_range)


def reason_about_sizes(env: Any, fakes: Any) -> None:
    """From now on, since a backend traces again, and the backward pass at its first call."""
    if _KEPT not in vars(env) and not is_size_oblivious():
        context = vars(env)[_KEPT] = _CompiledSizes(env, fakes).installed()
        context.__enter__()

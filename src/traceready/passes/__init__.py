"""Passes over captured graphs, for what no edit of the source can reach.

Each pass follows `torch.fx.passes.infra`: call it with a graph, and get a `PassResult`.
None of them changes the graph that it is given.
"""

from traceready.passes.constants import NameConstants
from traceready.passes.editing import PassError
from traceready.passes.int_casts import RemoveIntCasts, int_casts
from traceready.passes.lifting import Lifted, LiftState, lift_state
from traceready.passes.pipeline import Pipeline
from traceready.passes.sizes import FoldSizes

__all__ = [
    "FoldSizes",
    "LiftState",
    "Lifted",
    "NameConstants",
    "PassError",
    "Pipeline",
    "RemoveIntCasts",
    "int_casts",
    "lift_state",
]

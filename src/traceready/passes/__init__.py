"""Passes over captured graphs, for what no edit of the source can reach.

Each pass follows `torch.fx.passes.infra`: call it with a graph, and get a `PassResult`.
None of them changes the graph that it is given.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from traceready.passes.constants import NameConstants
from traceready.passes.editing import PassError
from traceready.passes.lifting import Lifted, LiftState, lift_state
from traceready.passes.pipeline import Pipeline
from traceready.passes.sizes import FoldSizes

if TYPE_CHECKING:
    from traceready.backends.torchscript.int_casts import RemoveIntCasts, int_casts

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


def __getattr__(name: str) -> Any:
    """The pass for TorchScript lives with that backend, and is loaded on first use."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module("traceready.backends.torchscript.int_casts"), name)

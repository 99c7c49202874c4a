"""Say what each input and output of a captured graph is."""

from collections.abc import Mapping
from typing import Any

from torch import nn
from torch.export import ExportedProgram

from traceready.errors import TracereadyError
from traceready.inspection.joint import inspect_joint
from traceready.inspection.signature import Entry, Inspection, inspect_program
from traceready.runtime import Call, capture_graph
from traceready.runtime.arithmetic import exact_arithmetic
from traceready.runtime.randomness import seeding_only_for

__all__ = ["Entry", "Inspection", "inspect"]


def inspect(
    model: nn.Module | ExportedProgram,
    args: Any = (),
    kwargs: Mapping[str, Any] | None = None,
    *,
    joint: bool = False,
    loss_index: int = 0,
) -> Inspection:
    """Explain the signature of the graph that `torch.export` gives for a model, in its mode.

    Args:
        model: A model, or an ExportedProgram.
        args: The positional arguments of an example call. An ExportedProgram needs none.
        kwargs: Its keyword arguments.
        joint: Explain the forward-and-backward graph instead, and check it against eager.
        loss_index: With `joint`, which of the model's outputs is the scalar loss.
    """
    if isinstance(model, ExportedProgram):
        if joint:
            raise TracereadyError("a joint graph is made from the model, not from its export")
        return inspect_program(model)
    call = Call.of(model, args, kwargs)
    with exact_arithmetic(), seeding_only_for([model]):
        if joint:
            return inspect_joint(model, call, loss_index)
        return inspect_program(capture_graph(model, "export", call).program)

"""Say what each input and output of a captured graph is."""

from collections.abc import Mapping
from typing import Any

from torch import nn
from torch.export import ExportedProgram

from traceready.errors import TracereadyError
from traceready.graph import Call, capture
from traceready.inspection.joint import inspect_joint
from traceready.inspection.signature import Entry, Inspection, inspect_program
from traceready.targets import EXPORT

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

    With `joint`, explain the forward-and-backward graph instead, and check it against eager.
    The model's output number `loss_index` must then be a scalar loss.
    """
    if isinstance(model, ExportedProgram):
        if joint:
            raise TracereadyError("a joint graph is made from the model, not from its export")
        return inspect_program(model)
    call = Call.of(model, args, kwargs)
    if joint:
        return inspect_joint(model, call, loss_index)
    return inspect_program(capture(model, EXPORT, call).program)

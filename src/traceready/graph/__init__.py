"""Capture a model for one target, and call the result the way the model was called."""

from traceready.graph.axes import Axes, declared_axes
from traceready.graph.call import Call
from traceready.graph.capturing import Captured, CaptureError, adopt, capture, unavailable
from traceready.graph.copying import copy_model
from traceready.graph.locations import Location
from traceready.graph.sandbox import quiet, seeded

__all__ = [
    "Axes",
    "Call",
    "CaptureError",
    "Captured",
    "Location",
    "adopt",
    "capture",
    "copy_model",
    "declared_axes",
    "quiet",
    "seeded",
    "unavailable",
]

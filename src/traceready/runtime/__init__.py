"""What all work on a live model shares: calls, axes, copies, source lines and `Backend`."""

from traceready.runtime.axes import Axes, Dims, as_dims, declared_axes
from traceready.runtime.backend import (
    Backend,
    Captured,
    CaptureError,
    adopt,
    backend_of,
    capture_graph,
    unavailable,
)
from traceready.runtime.call import Call
from traceready.runtime.copying import copy_model, load_buffers, set_mode
from traceready.runtime.locations import Location, Locator, summarise
from traceready.runtime.overriding import overridden
from traceready.runtime.randomness import seeded
from traceready.runtime.sandbox import sandbox
from traceready.runtime.silence import quiet
from traceready.runtime.working import working_on

__all__ = [
    "Axes",
    "Backend",
    "Call",
    "CaptureError",
    "Captured",
    "Dims",
    "Location",
    "Locator",
    "adopt",
    "as_dims",
    "backend_of",
    "capture_graph",
    "copy_model",
    "declared_axes",
    "load_buffers",
    "overridden",
    "quiet",
    "sandbox",
    "seeded",
    "set_mode",
    "summarise",
    "unavailable",
    "working_on",
]

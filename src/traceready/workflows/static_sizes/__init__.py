"""Write the sizes that a run has seen into the source, each behind an assert."""

from traceready.workflows.static_sizes.recording import Shapes, record_shapes
from traceready.workflows.static_sizes.rewriting import instrumented, with_static_sizes

__all__ = ["Shapes", "instrumented", "record_shapes", "with_static_sizes"]

"""Write the sizes that a run has seen into the source, each behind an assert."""

from traceready.freezing.recording import Shapes, record_shapes
from traceready.freezing.rewriting import frozen, instrumented

__all__ = ["Shapes", "frozen", "instrumented", "record_shapes"]

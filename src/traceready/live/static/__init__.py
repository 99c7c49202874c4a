"""Static values: what cannot stay symbolic takes the example's value, behind a guard.

All of it acts only while a tracer runs. Eager code never passes through here.
"""

from traceready.live.static.entry import Entry

__all__ = ["Entry"]

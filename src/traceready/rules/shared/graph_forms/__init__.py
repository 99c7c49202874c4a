"""Writes the graph form of a block: a copy in which operators stand for its branches and loops.

The block itself stays, for eager calls and for the tracers that have no such operators.
"""

from traceready.rules.shared.graph_forms.regions import graph_form, respelled_form, storing_form

__all__ = ["graph_form", "respelled_form", "storing_form"]

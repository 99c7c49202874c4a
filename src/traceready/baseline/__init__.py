"""The findings that a project has accepted for now, so that only new ones are reported."""

from traceready.baseline.matching import Accepted, Entry

__all__ = ["Accepted", "Entry"]

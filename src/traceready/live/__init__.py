"""Observe one run of a model, and apply the rules to it in memory."""

from traceready.live.observing import Run, observe
from traceready.live.preparing import changes, prepare
from traceready.live.report import Changes, FileChange, Note

__all__ = ["Changes", "FileChange", "Note", "Run", "changes", "observe", "prepare"]

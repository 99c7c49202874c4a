"""`prepare`: observe one run of a model, apply the rules to it in memory, and choose the fixes."""

from traceready.preparation import pickling  # noqa: F401  It registers itself with `copyreg`.
from traceready.preparation.prepared import Adapter, Preparation, adapter_of
from traceready.preparation.preparing import changes, prepare
from traceready.preparation.report import Changes, FileChange, Note

__all__ = [
    "Adapter",
    "Changes",
    "FileChange",
    "Note",
    "Preparation",
    "adapter_of",
    "changes",
    "prepare",
]

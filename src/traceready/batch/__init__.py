"""The engine over many files: on all cores, and to a fixed point across them."""

from traceready.batch.runs import Progress, check_files, fix_files, save
from traceready.batch.tasks import Excerpt, Result, Task, location

__all__ = ["Excerpt", "Progress", "Result", "Task", "check_files", "fix_files", "location", "save"]

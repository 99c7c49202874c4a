"""What traceready knows of the other threads in the process."""

import threading

from traceready.processes import WATCHER

PROCESS_LOCK = threading.RLock()
"""Held while anything is changed that all threads share. torch's tracers change much."""


def is_alone() -> bool:
    """Whether the program has no other thread, so that nobody can notice such a change."""
    return sum(thread.name != WATCHER for thread in threading.enumerate()) == 1

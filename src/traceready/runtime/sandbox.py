"""Run a model or a tracer without leaving a mark on the process."""

import gc
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from traceready.runtime.randomness import seeded
from traceready.runtime.silence import quiet


@contextmanager
def sandbox(seed: int) -> Iterator[None]:
    """`quiet` and `seeded`. It also restores the gradient mode, which a failed tracer may leave."""
    with quiet(), seeded(seed), torch.set_grad_enabled(torch.is_grad_enabled()):
        yield


@contextmanager
def older_objects_frozen() -> Iterator[None]:
    """Keep the garbage collector off imported libraries, where it spends a sixth of the time."""
    is_ours = not gc.get_freeze_count()
    if is_ours:
        gc.freeze()
    try:
        yield
    finally:
        if is_ours:
            gc.unfreeze()


def ready_for_autograd() -> None:
    """Let one new thread set torch up, before autograd starts several at once.

    After a fork, the first new thread rebuilds a thread pool. Several race, and abort the process.
    """
    thread = threading.Thread(target=torch.get_num_threads)
    thread.start()
    thread.join()

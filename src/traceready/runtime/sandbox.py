"""Run a model or a tracer without leaving a mark on the process."""

import gc
import io
import logging
import random
import re
import threading
import warnings
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, redirect_stderr, redirect_stdout
from typing import Any

import numpy
import torch

# On a CPU, torch, oneDNN, TorchScript and ONNX Runtime all raise a plain error with such words.
_OUT_OF_MEMORY = re.compile(
    r"(can't|cannot|failed to) allocate|not enough memory|out of memory|bad_alloc"
    r"|could not (create|execute) a primitive$",
    re.IGNORECASE | re.MULTILINE,
)


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed torch, numpy and `random`, and give each its earlier state back afterwards."""
    python_state, numpy_state = random.getstate(), numpy.random.get_state()
    # Touching an idle GPU would start CUDA, and `torch.manual_seed` would seed it for later.
    gpus = range(torch.cuda.device_count()) if torch.cuda.is_initialized() else ()
    with torch.random.fork_rng(devices=list(gpus)):
        random.seed(seed)
        numpy.random.seed(seed)
        torch.default_generator.manual_seed(seed)
        if gpus:
            torch.cuda.manual_seed_all(seed)
        try:
            yield
        finally:
            random.setstate(python_state)
            numpy.random.set_state(numpy_state)


@contextmanager
def quiet() -> Iterator[None]:
    """Hide what tracers and models print, log and warn about."""
    level = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    sink = io.StringIO()
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stdout(sink), redirect_stderr(sink):
            yield
    finally:
        logging.disable(level)


@contextmanager
def sandbox(seed: int) -> Iterator[None]:
    """`quiet` and `seeded`. It also restores the gradient mode, which a failed tracer may leave."""
    with quiet(), seeded(seed), torch.set_grad_enabled(torch.is_grad_enabled()):
        yield


def overridden(target: object, **attributes: object) -> AbstractContextManager[None]:
    """Set attributes of one instance or module, or items of a dict, for a while."""
    return items_overridden(target if isinstance(target, dict) else vars(target), attributes)


@contextmanager
def items_overridden(state: dict[Any, Any], items: Mapping[Any, Any]) -> Iterator[None]:
    """Set items of a dict for a while."""
    before = {name: state[name] for name in items if name in state}
    state.update(items)
    try:
        yield
    finally:
        for name in items:
            state.pop(name, None)
        state.update(before)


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


def is_out_of_memory(error: BaseException) -> bool:
    """Whether `error` says nothing of the model or the input, but only of this machine."""
    is_typed = isinstance(error, MemoryError | torch.OutOfMemoryError)
    return is_typed or bool(_OUT_OF_MEMORY.search(str(error)))


def ready_for_autograd() -> None:
    """Let one new thread set torch up, before autograd starts several at once.

    After a fork, the first new thread rebuilds a thread pool. Several race, and abort the process.
    """
    thread = threading.Thread(target=torch.get_num_threads)
    thread.start()
    thread.join()

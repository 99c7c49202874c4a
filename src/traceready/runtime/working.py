"""What every piece of work on a user's model needs around it."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from itertools import chain

import torch
from torch import nn

from traceready.log import holding, swallowing
from traceready.runtime.arithmetic import exact_arithmetic
from traceready.runtime.call import Call
from traceready.runtime.copying import copy_model
from traceready.runtime.lending import end_written, is_lending, lending, lending_paused
from traceready.runtime.overriding import assigned
from traceready.runtime.ownership import searching_once
from traceready.runtime.private import without_operator_modes
from traceready.runtime.randomness import seeding_only_for
from traceready.runtime.reachable import held_by, is_a
from traceready.runtime.sandbox import sandbox
from traceready.runtime.screening import is_screening, screening, screening_paused
from traceready.runtime.threads import PROCESS_LOCK

_IS_WORKING = ContextVar("working", default=False)


@contextmanager
def working_on(call: Call, *models: object, on_gpu: bool = False) -> Iterator[None]:
    """Wait for other threads' calls, spare memory, and protect the GPU. It may be nested.

    A copy that is made meanwhile may hold loans, so it must only run inside such a block.
    `on_gpu` says that models will be moved there.
    """
    modules = [model for model in models if isinstance(model, nn.Module)]
    tensors = chain(call.tensors.values(), *(model.parameters() for model in modules))
    with PROCESS_LOCK, ExitStack() as stack:
        if not _IS_WORKING.get():
            stack.enter_context(holding(_IS_WORKING, True))
            stack.enter_context(seeding_only_for(modules))
            for name in ("__call__", "__getattr__"):  # Ctrl-C can stop FX from putting them back.
                stack.enter_context(assigned(nn.Module, name, getattr(nn.Module, name)))
        stack.enter_context(searching_once())
        stack.enter_context(exact_arithmetic())
        stack.enter_context(lending(modules))
        uses_gpu = on_gpu or any(tensor.is_cuda for tensor in tensors)
        stack.enter_context(screening(uses_gpu))
        yield


@contextmanager
def unwatched() -> Iterator[None]:
    """For a tracer, which must have the operators to itself. No weight may be written meanwhile."""
    with ExitStack() as stack:
        if is_lending() or is_screening():
            for pause in (without_operator_modes, lending_paused, screening_paused):
                stack.enter_context(pause())
        yield


def ready_to_run_unwatched(model: nn.Module, call: Call) -> None:
    """Let a copy go first, which shows the weights that `model` needs for itself."""
    if is_lending():
        with swallowing("a run that looks for writes"), sandbox(0):
            call.clone().apply(copy_model(model))
        end_written(one for one in held_by(model) if is_a(one, torch.Tensor))

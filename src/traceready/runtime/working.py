"""What every piece of work on a user's model needs around it."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from itertools import chain

from torch import nn

from traceready.runtime.arithmetic import exact_arithmetic
from traceready.runtime.call import Call
from traceready.runtime.lending import lending
from traceready.runtime.ownership import searching_once
from traceready.runtime.randomness import seeding_only_for
from traceready.runtime.screening import screening
from traceready.runtime.silence import PROCESS_LOCK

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
            stack.callback(_IS_WORKING.reset, _IS_WORKING.set(True))
            stack.enter_context(seeding_only_for(modules))
        stack.enter_context(searching_once())
        stack.enter_context(exact_arithmetic())
        stack.enter_context(lending(modules))
        uses_gpu = on_gpu or any(tensor.is_cuda for tensor in tensors)
        stack.enter_context(screening(uses_gpu))
        yield

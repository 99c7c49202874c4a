"""Runs a model's `forward` under export with its sizes kept free, or failing that, as it is."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from types import CodeType, FunctionType
from typing import Any

from torch import nn

from traceready.backends.export.symbolic import forks, private
from traceready.backends.export.symbolic.memory import SharedMemory
from traceready.backends.export.symbolic.operators import tensors_in
from traceready.backends.export.symbolic.recording import Recording
from traceready.backends.export.symbolic.sizes import Sizes
from traceready.backends.export.symbolic.snapshot import Snapshot
from traceready.errors import TracereadyError
from traceready.log import swallowed


def traced(
    run: Callable[[], Any],
    state: list[nn.Module | Any],
    sizes: Sizes,
    codes: dict[FunctionType, CodeType],
    watching: Callable[[], AbstractContextManager[Any]],
    for_onnx: bool,
) -> Any:
    """The result of `run`. `codes` has the functions whose branches are to be merged, rewritten.

    After an error, `state` is put back, and `run` is called again with less help. `watching`
    is entered around each call.
    """
    recorder, snapshot = private.Recorder.current(), Snapshot(state)
    for swaps in [codes, {}][not codes :] if recorder else ():
        assert recorder is not None
        take_back, recording = recorder.checkpoint(), Recording(sizes, recorder, for_onnx)
        try:
            with sizes.in_use(), watching(), recording.in_use(), _running(swaps, recording):
                result = run()
            inputs = [node.meta.get("val") for node in recorder.graph.find_nodes(op="placeholder")]
            recording.memory.note_use(tensors_in((result, inputs)))
            if not all(optional.was_opened for optional in recording.optionals):
                raise TracereadyError("an argument is None at some sizes: ignore 'shape-branch'")
        except Exception as error:
            if private.has_read_contents(sizes.env):  # What it has assumed of them would stay.
                raise
            swallowed("an export with free sizes", error)
            snapshot.restore()
            take_back()
            if not recording.has_forked and not isinstance(error, SharedMemory):
                break
        else:
            return result
    with watching():
        return run()


@contextmanager
def _running(codes: dict[FunctionType, CodeType], recording: Recording) -> Iterator[None]:
    """Give functions other code. It does as before in any other thread."""
    with ExitStack() as stack:
        stack.callback(forks.CURRENT.reset, forks.CURRENT.set(recording))
        for function, code in codes.items():
            stack.callback(setattr, function, "__code__", function.__code__)
            function.__code__ = code
        yield

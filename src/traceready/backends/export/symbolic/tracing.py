"""Runs a model's `forward` under export with its sizes kept free, or failing that, as it is."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from types import CodeType, FunctionType
from typing import Any

from traceready.backends.export.symbolic import private
from traceready.backends.export.symbolic.arms import Unfaithful
from traceready.backends.export.symbolic.control import operators_recorded
from traceready.backends.export.symbolic.expressions import CURRENT
from traceready.backends.export.symbolic.recording import Recording
from traceready.backends.export.symbolic.sizes import Sizes
from traceready.backends.export.symbolic.snapshot import Snapshot
from traceready.log import swallowed
from traceready.preparation.helpers import graph_forms


def traced(
    run: Callable[[], Any],
    state: list[Any],
    sizes: Sizes,
    codes: dict[FunctionType, CodeType],
    watching: Callable[[], AbstractContextManager[Any]],
    for_onnx: bool,
) -> Any:
    """The result of `run`. `codes` has the functions whose branches are to be merged, rewritten.

    After an error, `state` is put back, and `run` is called again with less help. `watching`
    is entered around each call.
    """
    if not (recorder := private.Recorder.current()):
        with watching():
            return run()
    snapshot = Snapshot(state)
    for swaps in [codes, {}] if codes else [{}]:
        take_back, recording = recorder.checkpoint(), Recording(sizes, recorder, for_onnx)
        try:
            with sizes.in_use(), watching(), recording.in_use(), _running(swaps, recording):
                result = run()
            recording.finish(result)
        except (Exception, Unfaithful) as error:
            is_helped = recording.has_forked or recording.has_operators
            if private.is_about_contents(error) and not is_helped:
                raise
            swallowed("an export with free sizes", error)
            snapshot.restore()
            take_back()
            private.forget_contents(sizes.env, sizes.fakes)
            if swaps and (recording.has_forked or isinstance(error, Unfaithful)):
                continue
            with watching(), graph_forms(are_taken=False):
                result = run()
        break
    recorder.sweep(Snapshot([result, *state]).objects.values())
    return result


@contextmanager
def _running(codes: dict[FunctionType, CodeType], recording: Recording) -> Iterator[None]:
    """Give functions other code. It does as before in any other thread."""
    with ExitStack() as stack:
        stack.callback(CURRENT.reset, CURRENT.set(recording))
        stack.enter_context(operators_recorded())
        for function, code in codes.items():
            stack.callback(setattr, function, "__code__", function.__code__)
            function.__code__ = code
        yield

"""Runs a model's `forward` under export with its sizes kept free, or failing that, as it is."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from types import CodeType, FunctionType
from typing import Any

from torch import nn

from traceready.backends.export.symbolic import private
from traceready.backends.export.symbolic.arms import Unfaithful
from traceready.backends.export.symbolic.control import operators_recorded
from traceready.backends.export.symbolic.expressions import CURRENT
from traceready.backends.export.symbolic.recording import Recording
from traceready.backends.export.symbolic.sizes import Sizes
from traceready.backends.export.symbolic.snapshot import Snapshot
from traceready.backends.export.symbolic.state import NewState, State, with_state
from traceready.log import swallowed
from traceready.preparation.helpers import graph_forms
from traceready.runtime import summarise


def traced(
    model: nn.Module,
    run: Callable[[], Any],
    given: Any,
    sizes: Sizes,
    codes: dict[FunctionType, CodeType],
    watching: Callable[[], AbstractContextManager[Any]],
    for_onnx: bool,
) -> Any:
    """The result of `run`. `codes` has the functions whose branches are to be merged, rewritten.

    After an error, what it was `given` is put back, and `run` is called again with less help.
    `watching` is entered around each call.
    """
    if not (recorder := private.Recorder.current()):
        with watching():
            return run()
    snapshot, state = Snapshot([given]), State(model)
    attempts = [codes, {}] if codes else [{}]
    while True:
        take_back, recording = recorder.checkpoint(), Recording(sizes, recorder, state, for_onnx)
        try:
            with sizes.in_use(), watching(), recording.in_use(), _running(attempts[0], recording):
                with state.tracked():
                    result = run()
                state.store(result, recording.memory)
            recording.finish(result)
        except (Exception, Unfaithful, NewState) as error:
            is_helped = recording.has_forked or recording.has_operators
            if private.is_about_contents(error) and not is_helped:
                raise
            swallowed("an export with free sizes", error)
            snapshot.restore()
            take_back()
            private.forget_contents(sizes.env, sizes.fakes)
            if isinstance(error, NewState):
                continue
            if attempts.pop(0) and (recording.has_forked or isinstance(error, Unfaithful)):
                continue
            cause = error if recording.has_operators else None
            with watching(), graph_forms(are_taken=False), _explained_by(cause):
                result = with_state(model, run)
        break
    recorder.sweep(Snapshot([result, given]).objects.values())
    return result


@contextmanager
def _explained_by(cause: BaseException | None) -> Iterator[None]:
    """Where the plain code fails on contents, say why its graph form could not stand in."""
    try:
        yield
    except Exception as error:
        if cause and private.is_about_contents(error):
            error.add_note(f"traceready could not keep this in the graph: {summarise(cause)}")
        raise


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

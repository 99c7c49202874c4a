"""The user's own patches: check them, and compare the patched model with the original."""

import inspect
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from types import FrameType, FunctionType
from typing import Any

from torch import nn

from traceready.errors import TracereadyError
from traceready.preparation.comparing import Comparer
from traceready.preparation.observing import Run
from traceready.preparation.patches import Patches, Replacements
from traceready.preparation.report import Note
from traceready.preparation.revision import Revision
from traceready.preparation.shadows import Shadows
from traceready.runtime import Location, copy_model
from traceready.runtime.locations import unwrapped
from traceready.runtime.reachable import held_by
from traceready.verification import Options
from traceready.verification.explaining import explain
from traceready.verification.judging import Fault, Judge
from traceready.verification.setting import Setting
from traceready.verification.trials import Trial

_LIMITS = range(4, 1025)


def replacements_of(patches: Mapping[Any, Any] | None) -> Replacements:
    """`patches=` as plain functions. A class method or a property stands for its function."""
    if not isinstance(patches, Mapping | None):
        raise TracereadyError("patches must be a dict, as in {Block.forward: my_forward}")
    return {_function(old): _function(new) for old, new in (patches or {}).items()}


def _function(value: Any) -> FunctionType:
    if inspect.ismethod(value) and not isinstance(value.__self__, type):
        name = value.__qualname__
        raise TracereadyError(f"a patch is for every instance: give {name} from its class")
    found = value.fget if isinstance(value, property) else getattr(value, "__func__", value)
    if not isinstance(found, FunctionType):
        raise TracereadyError(f"patches takes functions that are written in Python, got {value!r}")
    return found


def notes_on(replacements: Replacements) -> list[Note]:
    """What each patch replaces, at the patch's own line."""
    return [
        Note(_place(new).path, _place(new).line, "", f"{new.__name__} replaces {old.__qualname__}")
        for old, new in replacements.items()
    ]


def patched(model: nn.Module, run: Run, replacements: Replacements) -> tuple[nn.Module, str]:
    """A copy with the patches alone, and what it was compared on. Raises unless they are right.

    A patch may round otherwise than the original. The fixes are then compared with this copy.
    """
    copy = _copy_with(model, run, replacements)
    example, comparer = run.example, Comparer(model, run)
    # No analysis speaks for a patch, so it is tried at every size, also on a large model.
    mode: Any = "train" if model.training else "eval"
    setting = Setting(
        model, copy, example.call, Options(mode=mode, device=example.call.device_with(model))
    )
    numbers = _numbers_in([*replacements, *replacements.values()])
    probes = [*setting.probes.inputs, *setting.edges, *setting.beyond(numbers)]
    trials = [example.trial(model, probes), *[comparer.training] * example.is_small]
    with _calls() as ran:
        fault = _fault(copy, trials)
    if fault:
        if not comparer.is_deterministic():
            raise TracereadyError("no patch can be checked: two runs of the model differ")
        for old, new in replacements.items():
            if own := _fault(alone := _copy_with(model, run, {old: new}), trials):
                raise _refusal({old: new}, alone, own)
        raise _refusal(replacements, copy, fault)
    for old, new in replacements.items():
        if id(new.__code__) not in ran:
            why = "no input leads the model there, so that it could not be compared"
            if id(unwrapped(old).__code__) in ran:
                why = "the model calls it in a way that cannot be redirected; patch the caller"
            raise TracereadyError(f"the patch for {old.__qualname__} did not run: {why}")
    trained = " and in training" * (len(trials) > 1 and trials[1].expected[0] is not None)
    return copy, f"your patches, on {len(probes)} inputs{trained}"


def _numbers_in(functions: list[FunctionType]) -> list[int]:
    """Their constants that may limit a size without a test, as the end of a slice does."""
    constants = (one for f in functions for one in unwrapped(f).__code__.co_consts)
    parts = (
        n for one in constants for n in ([one.start, one.stop] if type(one) is slice else [one])
    )
    return sorted({abs(n) for n in parts if type(n) is int and abs(n) in _LIMITS})


def _copy_with(model: nn.Module, run: Run, replacements: Replacements) -> nn.Module:
    copy = copy_model(model, share_weights=True, share_globals=True, borrows=False)
    shadows = Shadows(Patches(map(Revision.unchanged, run.files.values()), replacements))
    shadows.install(copy, shadows.for_instance(type(copy)), held_by(model).found)
    return copy


def _fault(model: nn.Module, trials: list[Trial]) -> Fault | None:
    judges = (Judge(forgives_rounding=True).replay(trial, trial.copy(model)) for trial in trials)
    return next(filter(None, (judge.fault for judge in judges)), None)


def _refusal(replacements: Replacements, model: nn.Module, fault: Fault) -> TracereadyError:
    names = " and ".join(f"{o.__qualname__} at {_place(n)}" for o, n in replacements.items())
    how = str(fault) if fault.error else f"differs {fault}"
    lines = [f"the patch for {names} changes the result: it {how}"]
    for clue in explain(model, fault):
        if clue.location:
            lines += [f"  {clue.location}: {clue.text}", f"      {clue.location.code}"]
    return TracereadyError("\n".join(lines))


def _place(function: FunctionType) -> Location:
    code = unwrapped(function).__code__
    return Location(code.co_filename, code.co_firstlineno)


@contextmanager
def _calls() -> Iterator[set[int]]:
    """The ids of the code objects that run meanwhile in this thread."""
    ran, earlier = set[int](), sys.gettrace()

    def on_call(frame: FrameType, *_: Any) -> None:
        ran.add(id(frame.f_code))

    sys.settrace(on_call)
    try:
        yield ran
    finally:
        sys.settrace(earlier)

"""`prepare`: observe a model, fix it in memory, and keep the fixes that hold."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any, TypeVar, cast

from torch import nn

from traceready.engine import Selection, rules_named
from traceready.errors import TracereadyError
from traceready.preparation.candidates import Builder, Candidate
from traceready.preparation.choosing import Chooser
from traceready.preparation.comparing import Comparer
from traceready.preparation.observing import observe
from traceready.preparation.replacing import notes_on, patched, replacements_of
from traceready.preparation.report import Changes
from traceready.preparation.shadows import origin_of, uninstall
from traceready.runtime import Call, backend_of, copy_model, unavailable, working_on
from traceready.runtime.preserving import preserved
from traceready.runtime.progress import progress_shown
from traceready.targets import TARGETS, parse_targets

M = TypeVar("M", bound=nn.Module)


def prepare(
    model: M,
    args: tuple[Any, ...],
    kwargs: Mapping[str, Any] | None = None,
    *,
    targets: str | Iterable[str] = tuple(TARGETS),
    ignore: str | Iterable[str] = (),
    check: str | Iterable[str] | None = None,
    patches: Mapping[Any, Any] | None = None,
) -> M:
    """Return a copy of `model`, on the same weights, that torch's stock tracers accept.

    Args:
        model: The model. It is not changed, and neither are its classes and files.
        args: The positional arguments of an example call.
        kwargs: Its keyword arguments.
        targets: The targets to fix for. The default is every one.
        ignore: The rules or topics to leave out.
        check: The targets to capture now, so that a fix that breaks one is dropped. The default
            is the quick ones for a small model, and none for a large one.
        patches: Your own replacements for methods and functions, as `{Block.forward: mine}`.
            They hold in the copy only. One that changes the result is refused.

    Returns:
        An eager instance of a subclass. `changes` gives the report on it.
    """
    with progress_shown():
        call = Call.of(model, args, kwargs)
        ready = best_candidate(model, call, targets, ignore, check, patches=patches)
    return cast(M, ready.model)


def best_candidate(
    model: nn.Module,
    call: Call,
    targets: str | Iterable[str],
    ignore: str | Iterable[str],
    check: str | Iterable[str] | None = None,
    in_memory: bool = True,
    patches: Mapping[Any, Any] | None = None,
) -> Candidate:
    """`prepare`, for callers that also need to know which fixes it chose."""
    selection = Selection(
        parse_targets(targets), ignore=rules_named(ignore), unsafe_fixes=True, in_memory=in_memory
    )
    checked = None if check is None else parse_targets(check) if check else ()
    for target in checked or ():
        if reason := unavailable(target):
            raise TracereadyError(f"cannot check {target}: {reason}")
    origin = origin_of(model)
    earlier = origin.shadows.patches.replacements if origin else {}
    replacements = {**earlier, **replacements_of(patches)}
    original = _unprepared(model)
    with working_on(call, original):
        run = observe(original, call)
        comparer, compared = Comparer(original, run), list[str]()
        if replacements:
            with preserved(model):
                reference, *compared = patched(original, run, replacements)
            trial = replace(run.trial, original=reference)
            comparer = Comparer(reference, replace(run, trial=trial))
        comparer.deadline.is_waived = checked is not None
        if checked is None:
            quick = [t for t in selection.targets if not unavailable(t) and backend_of(t).is_quick]
            checked = tuple(quick) if run.example.is_small else ()
        with preserved(model):
            builder = Builder(original, run, selection, replacements)
            chosen = Chooser(builder, comparer).choose(checked)
    chosen.changes.patched = notes_on(replacements)
    chosen.changes.checked[:0] = compared
    return chosen


def changes(model: nn.Module) -> Changes:
    """The report on a `model` that `prepare` returned: what it changed, dropped and left."""
    origin = origin_of(model)
    if origin is None or origin.preparation is None:
        raise TracereadyError(f"this {type(model).__name__} is not a model that prepare returned")
    report: Changes = origin.preparation.changes
    return report


def _unprepared(model: nn.Module) -> nn.Module:
    """The model with its original code. Raises if it cannot be run."""
    if any(map(nn.parameter.is_lazy, model.parameters())):
        raise TracereadyError("the model has lazy parameters: call it once before preparing it")
    if any(weight.is_meta for weight in model.parameters()):
        raise TracereadyError("the model is on the meta device, where it cannot be run")
    if any(map(origin_of, model.modules())):
        model = copy_model(model, share_weights=True, share_globals=True, borrows=False)
        uninstall(model)
    return model

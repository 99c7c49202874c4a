"""`prepare`: observe a model, fix it in memory, and keep the fixes that hold."""

from collections.abc import Iterable, Mapping
from typing import Any, TypeVar, cast

from torch import nn

from traceready.engine import Selection, rules_named
from traceready.errors import TracereadyError
from traceready.graph import Call, copy_model, unavailable
from traceready.live.checking import Checker
from traceready.live.drafting import Drafter
from traceready.live.observing import observe
from traceready.live.report import Changes
from traceready.live.searching import Search
from traceready.live.shadows import origin_of, uninstall
from traceready.targets import ONNX, parse_targets

M = TypeVar("M", bound=nn.Module)


def prepare(
    model: M,
    args: tuple[Any, ...],
    kwargs: Mapping[str, Any] | None = None,
    *,
    targets: str | Iterable[str] = "all",
    ignore: str | Iterable[str] = (),
    check: str | Iterable[str] | None = None,
) -> M:
    """Return a copy of `model`, on the same weights, that torch's stock tracers accept.

    `args` and `kwargs` are an example call, and `ignore` names rules to leave out. `check` names
    the targets to capture now, so that a fix that breaks one is dropped. By default these are all
    but ONNX for a small model, and none for a large one. `changes` gives the report.
    """
    call = Call.of(model, args, kwargs)
    selection = Selection(parse_targets(targets), ignore=rules_named(ignore), unsafe_fixes=True)
    checked = None if check is None else parse_targets(check) if check else ()
    for target in checked or ():
        if reason := unavailable(target):
            raise TracereadyError(f"cannot check {target}: {reason}")
    original = _unprepared(model)
    run = observe(original, call)
    checker = Checker(original, run, is_patient=check is not None)
    search = Search(Drafter(original, run, selection), checker)
    if checked is None:
        usual = [t for t in selection.targets if t != ONNX and not unavailable(t)]
        checked = tuple(usual) if run.example.is_small else ()
    return cast(M, search.result(checked))


def changes(model: nn.Module) -> Changes:
    """What `prepare` changed in this model, what it dropped, and what it left and why."""
    origin = origin_of(model)
    if origin is None or origin.entry is None:
        raise TracereadyError(f"this {type(model).__name__} is not a model that prepare returned")
    report: Changes = origin.entry.context.changes
    return report


def _unprepared(model: nn.Module) -> nn.Module:
    if any(map(nn.parameter.is_lazy, model.parameters())):
        raise TracereadyError("the model has lazy parameters: call it once before preparing it")
    if any(weight.is_meta for weight in model.parameters()):
        raise TracereadyError("the model is on the meta device, where it cannot be run")
    if any(map(origin_of, model.modules())):
        model = copy_model(model, share_weights=True)
        uninstall(model)
    return model

"""Check that a model or a graph still runs after a move to another device."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from torch import nn

from traceready.log import swallowed
from traceready.runtime import Call, Captured, CaptureError, Locator, capture_graph, summarise
from traceready.runtime.copying import on
from traceready.verification.answers import Answers
from traceready.verification.behaviour import behaviour_of
from traceready.verification.devices import (
    CPU,
    META,
    LeftBehind,
    Pending,
    arrangements,
    move_graph,
    simulate,
)
from traceready.verification.inputs import ArmProbe
from traceready.verification.report import PLACEMENT, Clue, Result, Verdict
from traceready.verification.setting import Setting

_SIMULATED = "simulated on meta tensors"


def check_placement(setting: Setting) -> Result:
    """Move the candidate to the GPU and run it, or simulate that if there is none."""
    arms = [probe.call for probe in setting.probes.inputs if isinstance(probe, ArmProbe)]
    calls = [setting.example, *arms]
    if setting.gpu == CPU:
        results = [_simulated_model(setting, call) for call in calls]
        order = (Verdict.FAILS, Verdict.SKIPPED, Verdict.OK)
        return min(results, key=lambda result: order.index(result.verdict))
    model = on(setting.candidate, setting.gpu)
    try:
        for call in calls:
            behaviour_of(model, None, call.to(setting.gpu), 0, False)
    except Exception as error:
        swallowed(f"running the model on {setting.gpu}", error)
        detail = f"on {setting.gpu}: {summarise(error)}"
        return Result(PLACEMENT, Verdict.FAILS, detail, clues=_clues(model, error))
    return Result(PLACEMENT, Verdict.OK, f"runs on {setting.gpu}")


def check_moved(setting: Setting, graph: Captured) -> Result:
    """Move a graph that was captured on the CPU. `graph` is the one captured on the device."""
    name = graph.target
    try:
        if setting.device == CPU:
            moved = move_graph(graph, META)
            calls = arrangements(setting.example)
            return replace(_best(_simulated(name, moved, moved.module, c) for c in calls), clues=())
        trial = next(setting.trials(name))
        model = on(trial.copy(setting.candidate), CPU)
        on_cpu = capture_graph(model, name, setting.example.to(CPU), setting.dynamic_axes)
        moved = move_graph(on_cpu, setting.device)
    except CaptureError as error:
        return Result(name, Verdict.SKIPPED, f"it does not capture on the CPU: {error.reason}")
    except Exception as error:
        swallowed("moving a graph", error)
        return Result(name, Verdict.SKIPPED, f"torch could not move it: {summarise(error)}")
    return setting.judge(name).replay(trial, moved).result(name)


def _simulated_model(setting: Setting, call: Call) -> Result:
    """A model that reads contents gets what it has read in a real run."""

    def attempt(call: Call) -> Result:
        model, pending = on(setting.candidate, META), None
        if setting.limits.reads_contents:
            pending = Answers().record(on(setting.candidate, CPU), call.to(CPU)).pending
        return _simulated(PLACEMENT, model, model, call, pending)

    return _best(map(attempt, arrangements(call.to(CPU))))


def _best(results: Iterator[Result]) -> Result:
    """The first, unless it fails and a later one does not."""
    if (first := next(results)).verdict is not Verdict.FAILS:
        return first
    return next((one for one in results if one.verdict is not Verdict.FAILS), first)


def _simulated(
    name: str,
    run: Callable[..., Any],
    module: nn.Module | None,
    call: Call,
    pending: Pending | None = None,
) -> Result:
    try:
        simulate(run, module, call, pending)
    except LeftBehind as error:
        return Result(name, Verdict.FAILS, f"{error} ({_SIMULATED})", clues=_clues(module, error))
    except Exception as error:
        swallowed("a run on meta tensors", error)
        return Result(name, Verdict.SKIPPED, f"cannot be {_SIMULATED}: {summarise(error)}")
    return Result(name, Verdict.OK, _SIMULATED)


def _clues(module: nn.Module | None, error: Exception) -> tuple[Clue, ...]:
    return Clue.at(Locator(module).of_error(error), "the devices meet here")

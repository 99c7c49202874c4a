"""Check that a model or a graph still runs after a move to another device."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from torch import nn

from traceready.log import swallowed
from traceready.runtime import Captured, CaptureError, Locator, capture_graph, summarise
from traceready.verification.behaviour import behaviour_of
from traceready.verification.devices import CPU, META, LeftBehind, move_graph, simulate
from traceready.verification.report import PLACEMENT, Clue, Result, Verdict
from traceready.verification.setting import Setting, on

_SIMULATED = "simulated on meta tensors"


def check_placement(setting: Setting) -> Result:
    """Move the candidate to the GPU and run it, or simulate that if there is none."""
    if setting.gpu == CPU:
        model = on(setting.candidate, META)
        return _simulated(PLACEMENT, model, model, setting)
    model = on(setting.candidate, setting.gpu)
    try:
        behaviour_of(model, None, setting.example.to(setting.gpu), 0, False)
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
            return replace(_simulated(name, moved, moved.module, setting), clues=())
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


def _simulated(
    name: str, run: Callable[..., Any], module: nn.Module | None, setting: Setting
) -> Result:
    try:
        simulate(run, module, setting.example)
    except LeftBehind as error:
        return Result(name, Verdict.FAILS, f"{error} ({_SIMULATED})", clues=_clues(module, error))
    except Exception as error:
        swallowed("a run on meta tensors", error)
        return Result(name, Verdict.SKIPPED, f"cannot be {_SIMULATED}: {summarise(error)}")
    return Result(name, Verdict.OK, _SIMULATED)


def _clues(module: nn.Module | None, error: Exception) -> tuple[Clue, ...]:
    return Clue.at(Locator(module).of_error(error), "the devices meet here")

"""Check that a model or a graph still runs after a move to another device."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from torch import nn

from traceready.graph import Captured, CaptureError, capture
from traceready.graph.locations import Locator, summarise
from traceready.verification.devices import CPU, META, LeftBehind, move_graph, simulate
from traceready.verification.observation import observe
from traceready.verification.replay import Tally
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
        observe(model, None, setting.example.map(lambda tensor: tensor.to(setting.gpu)), 0, False)
    except Exception as error:
        clues = _clues(model, error)
        return Result(
            PLACEMENT, Verdict.FAILS, f"on {setting.gpu}: {summarise(error)}", clues=clues
        )
    return Result(PLACEMENT, Verdict.OK, f"runs on {setting.gpu}")


def check_moved(setting: Setting, graph: Captured) -> Result:
    """Move a graph that was captured on the CPU. `graph` is the one captured on the device."""
    name = graph.target
    try:
        if setting.device == CPU:
            moved = move_graph(graph, META)
            return replace(_simulated(name, moved, moved.module, setting), clues=())
        trial = next(setting.trials(name))
        example = setting.example.map(lambda tensor: tensor.to(CPU))
        axes = {} if setting.options.fixed_shapes else setting.probes.axes
        on_cpu = capture(on(trial.prepare(setting.candidate), CPU), name, example, axes)
        moved = move_graph(on_cpu, setting.device)
    except CaptureError as error:
        return Result(name, Verdict.SKIPPED, f"it does not capture on the CPU: {error.reason}")
    except Exception as error:
        return Result(name, Verdict.SKIPPED, f"torch could not move it: {summarise(error)}")
    tally = Tally(name, setting.tolerance(name), setting.options.tolerance is None)
    tally.replay(trial, moved, moved.module)
    return tally.result()


def _simulated(
    name: str, run: Callable[..., Any], module: nn.Module | None, setting: Setting
) -> Result:
    try:
        simulate(run, module, setting.example)
    except LeftBehind as error:
        return Result(name, Verdict.FAILS, f"{error} ({_SIMULATED})", clues=_clues(module, error))
    except Exception as error:
        return Result(name, Verdict.SKIPPED, f"cannot be {_SIMULATED}: {summarise(error)}")
    return Result(name, Verdict.OK, _SIMULATED)


def _clues(module: nn.Module | None, error: Exception) -> tuple[Clue, ...]:
    location = Locator(module).of_error(error) if module is not None else None
    return (Clue("the devices meet here", location, location.module),) if location else ()

"""Say how a captured graph does, compared with what eager gave."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from enum import IntEnum
from typing import Any, NamedTuple

from torch import nn

from traceready.graph import Call
from traceready.graph.locations import summarise
from traceready.live.example import SEED
from traceready.targets import FX
from traceready.verification.observation import Observation, compare_observations, observe

Expected = Sequence[tuple[Call, Observation]]


class Grade(IntEnum):
    WRONG = 0
    FAILS = 1
    STATIC = 2  # Right on the example; raises on another input.
    OUTPUTS = 3  # The outputs are right, but an input or a buffer is not updated.
    RIGHT = 4


class Verdict(NamedTuple):
    grade: Grade
    reason: str = ""
    refused: int = 0
    """On how many inputs the graph raised."""


def replayed(
    run: Callable[..., Any], module: nn.Module | None, expected: Expected, target: str = FX
) -> Verdict:
    """How a captured graph does on these calls, of which the first is the example."""
    worst, refused = Verdict(Grade.RIGHT), 0
    for index, (call, want) in enumerate(expected):
        verdict = judged(run, module, call, want, target, is_example=not index)
        worst, refused = min(worst, verdict), refused + (verdict.grade is Grade.STATIC)
        if worst.grade <= Grade.FAILS:
            break
    return worst._replace(refused=refused)


def judged(
    run: Callable[..., Any],
    module: nn.Module | None,
    call: Call,
    want: Observation,
    target: str,
    is_example: bool = False,
) -> Verdict:
    try:
        got = observe(run, module, call, SEED, gradients=False)
    except Exception as error:
        return Verdict(Grade.FAILS if is_example else Grade.STATIC, summarise(error))
    whole = compare_observations(got, want, target, None)
    if whole.equal:
        return Verdict(Grade.RIGHT)
    got, want = (replace(side, inputs={}, buffers={}) for side in (got, want))
    outputs = compare_observations(got, want, target, None)
    return (
        Verdict(Grade.OUTPUTS, str(whole)) if outputs.equal else Verdict(Grade.WRONG, str(outputs))
    )

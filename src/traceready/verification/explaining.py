"""Say where a wrong or static result comes from, and which rule fixes it."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import groupby

import torch
from torch import nn

from traceready.engine import findings_at
from traceready.graph import Captured, quiet, seeded
from traceready.graph.locations import Locator, of_forward
from traceready.targets import ALL_TARGETS, EXPORT, ONNX, TRACE
from traceready.verification.comparison import TOLERANCES
from traceready.verification.frozen import frozen_values
from traceready.verification.observation import BUFFER, GRADIENT, INPUT
from traceready.verification.replay import Fault
from traceready.verification.report import Clue, Result
from traceready.verification.steps import Step, address, eager_steps, given_steps, graph_steps

_MOST_FROZEN = 3


def explain(candidate: nn.Module, check: str, fault: Fault) -> tuple[Clue, ...]:
    """The places to look at, the likeliest cause first."""
    clues: list[Clue] = []
    for search in (_frozen, _raised, _lost_write, _diverging):
        # These run a model that is known to misbehave; the verdict stands without them.
        with suppress(Exception), quiet(), torch.no_grad():
            clues += search(candidate, check, fault)
    if not any(clue.location for clue in clues):
        name = fault.difference.name if fault.difference else ""
        owner = name.removeprefix(GRADIENT).removeprefix(BUFFER).rpartition(".")[0]
        if location := of_forward(candidate, owner):
            clues.append(
                Clue("no single line was found in this forward", location, location.module)
            )
    return tuple(clues)


def _frozen(candidate: nn.Module, check: str, fault: Fault) -> Iterator[Clue]:
    if check not in (TRACE, EXPORT, ONNX) or fault.index == 0:
        return
    model, example = fault.trial.prepare(candidate), fault.trial.probes[0].call
    found = list(frozen_values(model, example, fault.probe.call))
    if check != TRACE:  # Export keeps most float arithmetic on sizes symbolic.
        found.sort(key=lambda frozen: frozen.kind == "a float")
    for frozen in found[:_MOST_FROZEN]:
        text = f"{frozen.kind} is frozen at {frozen.value}; this input needs {frozen.needed}"
        yield Clue(text, frozen.location, frozen.location.module)


def _raised(candidate: nn.Module, check: str, fault: Fault) -> Iterator[Clue]:
    model = fault.subject if isinstance(fault.subject, nn.Module) else candidate
    if fault.error and (location := Locator(model).of_error(fault.error)):
        yield Clue("it raises here", location, location.module)


def _lost_write(candidate: nn.Module, check: str, fault: Fault) -> Iterator[Clue]:
    if not fault.difference or not fault.difference.name.startswith((INPUT, BUFFER)):
        return
    for source in (candidate, fault.trial.original):
        model, call = fault.trial.prepare(source), fault.probe.call.clone()
        tensors = {INPUT + name: tensor for name, tensor in call.tensors.items()}
        tensors |= {BUFFER + name: buffer for name, buffer in model.named_buffers()}
        if (tensor := tensors.get(fault.difference.name)) is None:
            continue
        for step in eager_steps(model, call):
            if step.writes == address(tensor):
                yield Clue("this write in place is not reproduced", step.location, step.module)
                return


def _diverging(candidate: nn.Module, check: str, fault: Fault) -> Iterator[Clue]:
    """Find the first line that ends in a tensor which the original never computes."""
    if not fault.difference or not fault.difference.name.startswith("output"):
        return
    trial, call, seed = fault.trial, fault.probe.call, fault.trial.seed_of(fault.index)
    original = trial.prepare(trial.original)
    given = given_steps(original, call)
    with seeded(seed):
        expected = eager_steps(original, call.clone())
    with seeded(seed):
        if isinstance(fault.subject, Captured):
            actual = graph_steps(fault.subject, call.clone())
        else:
            actual = eager_steps(trial.prepare(candidate), call.clone())
    floats = [t.dtype for t in (*call.tensors.values(), *original.parameters())]
    tolerance = max(TOLERANCES.get(dtype, 0.0) for dtype in [*floats, torch.float32])
    if step := _first_unmatched(actual, given + expected, tolerance):
        where = f" in module {step.module}" if step.module and not step.location else ""
        node = step.name if isinstance(fault.subject, Captured) else None
        what = f"node `{step.name}`" if node else f"`{step.name}`"
        yield Clue(f"{what}{where} is the first to diverge", step.location, step.module, node)
    elif step := _first_unmatched(expected, given + actual, tolerance):
        yield Clue(f"the original's `{step.name}` is left out", step.location, step.module)


def _first_unmatched(steps: list[Step], others: list[Step], tolerance: float) -> Step | None:
    """Only a line's last tensor must match, as a graph may take other steps to get there."""
    by_shape = defaultdict(list)
    for other in others:
        by_shape[other.shape].append(other)

    def unmatched(step: Step) -> bool:
        return not any(step.matches(other, tolerance) for other in by_shape[step.shape])

    for _, group in groupby(steps, lambda step: (step.location, step.module)):
        line = list(group)
        if unmatched(line[-1]):
            return next(filter(unmatched, line))
    return None


def with_rules(result: Result) -> Result:
    """Add the rules that the codemod reports at the result's lines, for that result's target."""
    found = [
        finding
        for clue in result.clues
        if clue.location
        for finding in findings_at(clue.location.path, clue.location.line)
    ]
    relevant = [f for f in found if result.name in f.targets or result.name not in ALL_TARGETS]
    return replace(result, rules=tuple(dict.fromkeys(finding.rule for finding in relevant)))

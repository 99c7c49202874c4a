"""Say where a wrong or static result comes from, and which rule fixes it."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby, islice

import torch
from torch import nn

from traceready.engine import findings_at
from traceready.log import swallowing
from traceready.runtime import Captured, Locator, quiet, seeded, summarise
from traceready.runtime.locations import of_forward
from traceready.runtime.nodes import guarded_claim
from traceready.runtime.steps import Step, address, eager_steps, given_steps
from traceready.targets import TARGETS
from traceready.verification.behaviour import BUFFER, INPUT
from traceready.verification.comparison import TOLERANCES
from traceready.verification.gradients import GRADIENT
from traceready.verification.judging import Fault
from traceready.verification.report import Clue, Result
from traceready.verification.validity import EdgeProbe

_MOST_FROZEN = 3


def explain(candidate: nn.Module, fault: Fault) -> tuple[Clue, ...]:
    """The places to look at, the likeliest cause first."""
    clues: list[Clue] = []
    for search in (_frozen, _raised, _lost_write, _diverging):
        # These run a model that is known to misbehave; the verdict stands without them.
        with swallowing("the search for a line to blame"), quiet(), torch.no_grad():
            clues += search(candidate, fault)
    blamed = {(clue.location.path, clue.location.line) for clue in clues if clue.location}
    for limit in fault.probe.breaks if isinstance(fault.probe, EdgeProbe) else ():
        if limit.location and (limit.location.path, limit.location.line) not in blamed:
            clues[:0] = Clue.at(limit.location, f"this input is the nearest to break {limit.text}")
    if not any(clue.location for clue in clues):
        name = fault.difference.name if fault.difference else ""
        owner = name.removeprefix(GRADIENT).removeprefix(BUFFER).rpartition(".")[0]
        clues += Clue.at(of_forward(candidate, owner), "no single line was found in this forward")
    return tuple(clues)


def _frozen(candidate: nn.Module, fault: Fault) -> Iterator[Clue]:
    graph = fault.subject
    if isinstance(graph, Captured) and fault.index:
        found = graph.backend.frozen_values(graph, fault.trial.copy(candidate), fault.probe.call)
        for text, location in islice(found, _MOST_FROZEN):
            yield from Clue.at(location, text)


def _raised(candidate: nn.Module, fault: Fault) -> Iterator[Clue]:
    model = fault.subject if isinstance(fault.subject, nn.Module) else candidate
    if fault.error:
        guard = guarded_claim(summarise(fault.error))
        place = guard and guard.location
        yield from Clue.at(place or Locator(model).of_error(fault.error), "it raises here")


def _lost_write(candidate: nn.Module, fault: Fault) -> Iterator[Clue]:
    if not fault.difference or not fault.difference.name.startswith((INPUT, BUFFER)):
        return
    for source in (candidate, fault.trial.original):
        model, call = fault.trial.copy(source), fault.probe.call.clone()
        tensors = {INPUT + name: tensor for name, tensor in call.tensors.items()}
        tensors |= {BUFFER + name: buffer for name, buffer in model.named_buffers()}
        if (tensor := tensors.get(fault.difference.name)) is None:
            continue
        for step in eager_steps(model, call):
            if step.writes == address(tensor):
                yield Clue("this write in place is not reproduced", step.location, step.module)
                return


def _diverging(candidate: nn.Module, fault: Fault) -> Iterator[Clue]:
    """Find the first line that ends in a tensor which the original never computes."""
    if not fault.difference or not fault.difference.name.startswith("output"):
        return
    trial, call, seed = fault.trial, fault.probe.call, fault.trial.seed_of(fault.index)
    original = trial.copy(trial.original)
    given = given_steps(original, call)
    with seeded(seed):
        expected = eager_steps(original, call.clone())
    with seeded(seed):
        if isinstance(fault.subject, Captured):
            actual = fault.subject.backend.steps(fault.subject, call.clone())
        else:
            actual = eager_steps(trial.copy(candidate), call.clone())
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
    """The first of `steps` that `others` lack, on the first line whose last tensor they lack too.

    A graph may take other steps than eager to reach the end of a line.
    """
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
    relevant = [f for f in found if result.name in f.targets or result.name not in TARGETS]
    return replace(result, rules=tuple(dict.fromkeys(finding.rule for finding in relevant)))

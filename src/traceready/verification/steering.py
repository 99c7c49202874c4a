"""Search for inputs that take the other arms of a model's branches on tensor contents.

Plain changes of the values come first. Where two of those lie on both sides of an outcome that is
still missing, the search bisects. Then it follows the gradient of a test's margin.
"""

from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import nn

from traceready.log import swallowing
from traceready.runtime import Call, copy_model
from traceready.runtime.ownership import searching_once
from traceready.runtime.sandbox import ready_for_autograd
from traceready.verification.choices import MANY, Fork, Form, Leash
from traceready.verification.goals import Goal, Goals
from traceready.verification.inputs import ArmProbe
from traceready.verification.moves import Move, Moves
from traceready.verification.watching import Watched, watch

_CALL = 20_000  # A call of an operator takes about as long as computing so many elements.
_LEAST_RUNS = 4
_HALVINGS, _DESCENTS, _DRAWS, _BASES = 7, 6, 12, 4
_BEYOND = 0.05  # The margin to aim for on the other side.


class Effort(NamedTuple):
    """How long to search. It is counted in runs and elements, so that every search repeats."""

    inputs: int = 12
    runs: int = 120
    work: int = 2**31


@searching_once()
def other_arms(
    model: nn.Module, known: Sequence[Call | Watched], effort: Effort, seed: int = 0
) -> list[ArmProbe]:
    """Inputs that take the arms which the `known` ones leave out. The first is the example.

    That includes none, one and many turns of a loop, and elements of a selection. Each input has
    the shapes of a known one, and `model` accepts it. The runs are on copies that share the
    weights, so give a copy of a model that writes into those.
    """
    runs = [one if isinstance(one, Watched) else _watched(model, one) for one in known]
    accepted = [run for run in runs if run.error is None]
    if runs[0].error or not any(run.choices.reads for run in accepted) or effort.inputs < 1:
        return []
    search = _Search(model, accepted, effort, seed)
    with suppress(_Done):
        search.run()
    chosen = search.goals.fewest([*search.found], effort.inputs)
    return [ArmProbe.of(search.found[run], run.call, runs[0].call) for run in chosen]


def _watched(model: nn.Module, call: Call, leash: Leash | None = None, *free: str) -> Watched:
    return watch(copy_model(model, share_weights=True), call, leash, free)


class _Done(Exception):
    """Each goal is reached, or the effort is spent."""


class _Search:
    def __init__(self, model: nn.Module, known: list[Watched], effort: Effort, seed: int) -> None:
        self.model, self.example, self.seed = model, known[0], seed
        self.goals = Goals(known)
        self.found: dict[Watched, str] = {}
        """The runs that reached something new, each with how its input was made."""
        cost = self.example.work + _CALL * self.example.calls
        self.runs_left = min(effort.runs, max(effort.work // cost, _LEAST_RUNS))
        self.leash = Leash(
            max(16 * max(run.choices.reads for run in known), 512),
            max(16 * max(run.choices.request for run in known), 2**20),
            max(64 * max(run.work for run in known), 2**24),
        )
        self.bases = [self.example]
        self._all = [*known]
        for run in known:  # Another size may lead to forks of its own.
            if run.choices.visits.keys() - {f for b in self.bases for f in b.choices.visits}:
                self.bases.append(run)

    def run(self) -> None:
        for index, base in enumerate(self.bases):  # They grow on the way.
            if index >= _BASES:
                break
            moves = self._moves(base)
            self._sweep(base, moves.near())
            self._descend_all()
            self._sweep(base, moves.far())
        moves = self._moves(self.example)
        for _ in range(_DRAWS):
            self._sweep(self.example, iter([moves.random()]))
        self._descend_all()

    def _moves(self, base: Watched) -> Moves:
        is_bold = base.call.device.type == "cpu"  # On CUDA, a bad index ends all use of the GPU.
        return Moves(base.call, base.choices.constants, is_bold, self.seed)

    def _try(self, label: str, call: Call, *free: str) -> Watched | None:
        """The run on `call`, if the model accepts it and its results stay finite."""
        if self.runs_left <= 0 or not self.goals.are_open:
            raise _Done
        self.runs_left -= 1
        run = _watched(self.model, call, self.leash, *free)
        if run.error or run.is_finite < self.example.is_finite:
            return None
        forks = {fork for other in self._all for fork in other.choices.visits}
        self._all.append(run)
        if self.goals.add(run, is_usable=not run.choices.is_close):
            self.found[run] = label
            self.bases += [run] if run.choices.visits.keys() - forks else []
        return run

    def _sweep(self, base: Watched, moves: Iterator[Move]) -> None:
        """Try each move at its stops, and then between those that enclose a missing outcome."""
        gaps: deque[tuple[Move, int, tuple[float, Watched], tuple[float, Watched]]] = deque()
        for move in moves:
            runs = {0.0: base} | {at: self._try(move.label(at), move.make(at)) for at in move.stops}
            points = [(at, run) for at in sorted(runs) if (run := runs[at])]
            gaps += [(move, 0, *pair) for pair in pairwise(points) if len(move.stops) > 1]
        while gaps:
            move, depth, low, high = gaps.popleft()
            if depth < _HALVINGS and self.goals.may_lie_between(low[1], high[1]):
                at = (low[0] + high[0]) / 2
                if run := self._try(move.label(at), move.make(at)):
                    gaps += [(move, depth + 1, low, (at, run)), (move, depth + 1, (at, run), high)]

    def _descend_all(self) -> None:
        while goal := self.goals.next_to_aim_at():
            fork, visit, _ = goal
            assert isinstance(fork, Fork)
            runs = (run for run in self._all if len(run.choices.visits.get(fork, ())) > visit)
            if (start := next(runs, None)) and start.choices.visits[fork][visit].is_measured:
                self._descend(start.call, fork, goal)

    def _descend(self, call: Call, fork: Fork, goal: Goal) -> None:
        """Newton's method on the margin of one visit of a fork."""
        names = Moves(call, (), False, 0).signals
        label = f"values steered to the other side of {fork.location or 'a test'}"
        for _ in range(_DESCENTS if names else 0):
            run = self._try(label, call, *names)
            if run is None:
                return
            step = None if self.goals.is_reached(goal) else _step(run, fork, goal)
            run.release()
            if step is None:
                return
            call = call.with_leaves({name: call.tensors[name] + by for name, by in step.items()})


def _step(run: Watched, fork: Fork, goal: Goal) -> dict[str, torch.Tensor] | None:
    """The change of the inputs that would reach `goal`, if the margin were linear in them."""
    visits = run.choices.visits.get(fork, [])
    if goal.visit >= len(visits) or (margin := visits[goal.visit].margin) is None:
        return None
    is_open_ended = fork.form is Form.SELECTION and goal.outcome == MANY
    true, false = margin[: goal.outcome], margin[:0] if is_open_ended else margin[goal.outcome :]
    lack = (_BEYOND - true).relu().sum() + (_BEYOND + false).relu().sum()
    with swallowing("the gradient of a test's margin"):
        ready_for_autograd()
        found = torch.autograd.grad(lack, list(run.free.values()), allow_unused=True)
        slopes = {n: g.double() for n, g in zip(run.free, found, strict=True) if g is not None}
        steepness = sum(float(slope.square().sum()) for slope in slopes.values()) ** 0.5
        size = sum(float(run.free[name].detach().double().square().sum()) for name in slopes) ** 0.5
        if 0 < steepness < torch.inf:
            length = min(1.25 * float(lack.detach()) / steepness, 2 * (size or 1.0))
            return {n: (-length / steepness * g).to(run.free[n].dtype) for n, g in slopes.items()}
    return None

"""The inputs at the limits of a model's decisions, and at those of each graph's conditions."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cache, cached_property

import sympy
from torch import nn

from traceready.runtime import Call
from traceready.runtime.conditions import UNREALISTIC, Condition, SizeCondition, Sizes
from traceready.verification.arms import Arm, unreached
from traceready.verification.edges import TOO_LARGE, Edge, EdgeFinder, Unrun
from traceready.verification.inputs import ArmProbe, Probe, Prober, Probes
from traceready.verification.naming import AxisNames
from traceready.verification.rays import Ray, Runs, TooLarge
from traceready.verification.solving import turning_points
from traceready.verification.steering import Effort, other_arms
from traceready.verification.watching import Watched

_MOST_FOR_OPERATORS = 8


class Limits:
    """Searches on the original, and on a candidate that has code of its own."""

    def __init__(
        self, models: Sequence[nn.Module], prober: Prober, probes: Probes, effort: Effort, seed: int
    ) -> None:
        self.names = AxisNames(prober.example, probes.axes)
        self._prober = prober
        self._finders: list[EdgeFinder] = []
        self.arms: list[ArmProbe] = []
        """The inputs that take the other arms of branches on contents."""
        self._compared: list[list[Watched]] = []
        for model in models:
            runs = Runs(model, prober)
            known = [finder.runs.example for finder in self._finders]
            if any(_places(runs.example) <= _places(run) for run in known):
                continue
            for probe in (*probes.inputs[1:], *self.arms):
                runs.adopt(probe.call.to(prober.example.device))
            left = effort._replace(inputs=effort.inputs - len(self.arms))
            for probe in other_arms(runs.model, runs.all, left, seed):
                self.arms.append(probe)
                runs.adopt(probe.call)
            self._compared.append([*runs.all])
            finder = EdgeFinder(runs, prober.groups, self.names)
            if not known:
                finder.try_ones()
            finder.explore()
            finder.try_far()
            self._finders.append(finder)

    @cached_property
    def edges(self) -> list[Edge]:
        """The inputs that every check gets."""
        untied = [
            Edge("sizes that are not tied", call, is_untied=True) for call in self._prober.untied()
        ]
        return [*(edge for finder in self._finders for edge in finder.edges), *untied]

    @property
    def unrun(self) -> list[Unrun]:
        return [unrun for finder in self._finders for unrun in finder.unrun.values()]

    @property
    def reads_contents(self) -> bool:
        return any(run.choices.reads for runs in self._compared for run in runs)

    def unreached(self, edges: Sequence[Probe]) -> tuple[Arm, ...]:
        """The arms that neither the probes nor `arms` take, and not these edges either."""
        shapes, found = {probe.call.shapes for probe in edges}, list[Arm]()
        for finder, compared in zip(self._finders, self._compared, strict=True):
            calls = {edge.call for edge in finder.edges if edge.call.shapes in shapes}
            found += unreached([*compared, *(run for run in finder.runs.all if run.call in calls)])
        return tuple(dict.fromkeys(found))

    def is_limit(self, condition: SizeCondition, otherwise: bool) -> bool:
        """Whether the original accepted an input that breaks it. `otherwise` if none was run."""
        runs = [run for run in self._finders[0].runs.all if not condition.holds(run.call.sizes)]
        return any(not run.error for run in runs) if runs else otherwise

    def around(
        self, conditions: Sequence[tuple[Condition, SizeCondition]], tried: Sequence[Call]
    ) -> tuple[list[Edge], list[tuple[Unrun, SizeCondition]]]:
        """Inputs on both sides of each of a graph's conditions that none of `tried` breaks."""
        finder, edges, unrun = self._finders[0], list[Edge](), []
        rays, sizes = finder.rays(finder.runs.example), [call.sizes for call in tried]
        for said, condition in conditions:
            is_minor = not condition.origin.is_in_model and condition.is_guarded
            if not all(map(condition.holds, sizes)) or not _is_realistic(condition):
                continue
            if is_minor and len(edges) >= 2 * _MOST_FOR_OPERATORS:
                unrun.append((Unrun(said, "the graph has too many conditions"), condition))
                continue
            try:
                found = next(filter(None, (self._across(said, condition, ray) for ray in rays)), [])
            except TooLarge:
                unrun.append((Unrun(said, TOO_LARGE), condition))
                continue
            edges += found
            sizes += [edge.call.sizes for edge in found]
        return edges, unrun

    def _across(self, said: Condition, condition: SizeCondition, ray: Ray) -> list[Edge]:
        """The nearest input on `ray` that breaks the condition, and the last that meets it."""
        sizes = cache(lambda position: self._prober.completed(ray.sizes(position)))
        if all(sizes(ray.start)[axis] == sizes(2 * ray.start + 2)[axis] for axis in condition.axes):
            return []
        for outside, inside in _sides(condition, ray, sizes):
            if run := ray.accepted(outside):
                edges = [Edge(f"the other side of {said}", run.call, said)]
                with suppress(TooLarge):
                    if last := ray.accepted(inside):
                        edges.append(Edge(f"the limit of {said}", last.call))
                return edges
        return []


def _places(run: Watched) -> set[object]:
    return {
        *run.decisions,
        *(fork.location for fork in run.choices.visits),
        *run.choices.numbers_at,
    }


def _sides(
    condition: SizeCondition, ray: Ray, sizes: Callable[[int], Sizes]
) -> Iterator[tuple[int, int]]:
    """For the nearest few turns, the positions that the model is likely to accept on each side."""
    for turn in sorted(turning_points(condition, sizes), key=lambda n: abs(n - ray.start))[:3]:
        above = turn + (ray.start - turn) % ray.step
        pair = (above, above - ray.step) if turn > ray.start else (above - ray.step, above)
        if min(pair) > 0 and not condition.holds(sizes(pair[0])):
            yield pair


def _is_realistic(condition: SizeCondition) -> bool:
    return all(abs(number) < UNREALISTIC for number in condition.test.atoms(sympy.Number))

"""Find the inputs on the other side of each decision that a model takes from a size.

No expression is needed. A few runs show how far a test is from its other outcome at each size,
and the size at which it turns is then found by interpolation.
"""

import ast
import math
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

from traceready.runtime import Call
from traceready.runtime.call import VALUE, Axis
from traceready.runtime.conditions import Condition, Reason, Sizes, size_text
from traceready.verification.decisions import Decision, Kind, Site
from traceready.verification.naming import AxisNames
from traceready.verification.rays import GROWTH, Ray, Runs, TooLarge
from traceready.verification.watching import Key, Watched

_MOST_RUNS = 150
_FAR, _FAR_WORK = 10_000, 2**23
_MOST_TRIES = 24
_MOST_PER_SITE = 4  # One for each stage of a pyramid, and not for each turn of a loop.


@dataclass(frozen=True)
class Edge:
    """An input at a limit of what a graph may be valid for."""

    label: str
    call: Call
    breaks: Condition | None = None
    """What the example meets, and this input is the nearest not to."""
    is_untied: bool = False
    """Whether it breaks a tie between axes on purpose, so that a graph may refuse it."""


class Unrun(NamedTuple):
    """A condition whose other side could not be tried."""

    condition: Condition
    why: str

    def __str__(self) -> str:
        return f"the other side of {self.condition}: {self.why}"


TOO_LARGE = "it needs too much memory or time"


class _Point(NamedTuple):
    position: int
    decision: Decision
    run: Watched


class EdgeFinder:
    """Collects `edges` and `unrun` for one model."""

    def __init__(self, runs: Runs, groups: list[list[Axis]], names: AxisNames) -> None:
        self.runs, self.groups, self.names = runs, groups, names
        self.edges: list[Edge] = []
        self.unrun: dict[Site, Unrun] = {}
        self._explored: set[Site] = set()
        self._solved: Counter[Site] = Counter()
        self._turned: set[Site] = set()
        self._unsteady: set[Key] = set()

    def rays(self, base: Watched) -> list[Ray]:
        """One for each set of tied axes, and one on which all but the batch grow together."""
        inner = [axes for axes in self.groups if axes[0][1]]
        together = [[axis for axes in inner for axis in axes]] if len(inner) > 1 else []
        sizes = self.runs.prober.free_sizes(base.call)
        return [Ray(self.runs, sizes, axes) for axes in (*self.groups, *together)]

    def try_ones(self) -> None:
        """Add an input with size 1 on each ray, and one with size 1 everywhere."""
        rays = self.rays(self.runs.example)
        everywhere: Sizes = {axis: 1 for axes in self.groups for axis in axes}
        zeros = [ray.sizes(0) for ray in rays if ray.axes[0][1] == VALUE]
        for sizes in (*(ray.sizes(1) for ray in rays), everywhere, *zeros):
            with suppress(TooLarge):
                if (run := self.runs.at(sizes)) and not run.error:
                    self.edges.append(Edge("a size of 1", run.call))

    def explore(self) -> None:
        """Turn each decision of the example's run, and then those that the new runs come to."""
        example, shape = self.runs.example, self.runs.example.call.sizes
        for run in (run for run in self.runs.all if run.call.sizes == shape):
            both = run.decisions.keys() & example.decisions.keys()
            self._unsteady |= {key for key in both if run.decisions[key] != example.decisions[key]}
        for base in self.runs.all:  # It grows on the way.
            keys = [key for key in base.decisions if key[0] not in self._explored]
            if base.error or base.call.sizes.keys() != shape.keys() or not keys:
                continue
            self._explored |= {site for site, _, _ in keys}
            keys.sort(key=lambda key: base.decisions[key].kind is Kind.QUOTIENT)
            rays = self.rays(base)
            for key in (key for key in keys if key not in self._unsteady):
                self._turn(key, base, rays)
        for site in self._turned:
            self.unrun.pop(site, None)

    def try_far(self) -> None:
        """Add a large input on each ray, for the tests that give no hint of where they turn.

        Those are the ones that could not be read, and those on a size that has not changed yet.
        """
        example = self.runs.example
        keys = [key for key in example.decisions if key[0].is_threshold and key[0].names_a_size]
        keys = [key for key in keys if key[0] not in self._turned and key not in self._unsteady]
        rays = self.rays(example)
        for ray in rays if keys or example.unread else ():
            farthest, position = example, max(ray.start, 1)
            with suppress(TooLarge):
                while position < _FAR and farthest.work < max(_FAR_WORK, 2 * example.work):
                    if not (run := ray.accepted(position := position * GROWTH)):
                        break
                    farthest = run
            if example.unread and farthest is not example:
                self.edges.append(Edge("a large input", farthest.call))
        for key in keys:
            if key[0] not in self.unrun:
                self._turn(key, example, rays)

    def _turn(self, key: Key, base: Watched, rays: list[Ray]) -> None:
        site, decision, is_turned = key[0], base.decisions[key], False
        moving = [ray for ray in rays if self._moves(key, ray)]
        is_alone = sum(ray.axes in self.groups for ray in moving) < 2
        for ray in moving:
            is_minor = decision.kind is Kind.QUOTIENT or ray.axes not in self.groups
            if self._solved[site] >= _MOST_PER_SITE * len(moving) or (is_minor and is_turned):
                return
            count, why = len(self.runs.all), None
            try:
                self._search(key, ray, decision)
            except TooLarge:
                why = TOO_LARGE if count < _MOST_RUNS else "the model has too many conditions"
            self._solved[site] += len(self.runs.all) > count
            if crossing := _crossing(_points(key, ray), ray.start, decision):
                is_turned = True
                self._turned.add(site)
                self._add(key, ray, *crossing, is_alone and base is self.runs.example)
            elif why and decision.kind is not Kind.QUOTIENT:
                self.unrun.setdefault(site, Unrun(_quoted(site, decision), why))

    def _moves(self, key: Key, ray: Ray) -> bool:
        """Whether the decision depends on the ray's axes."""
        if all(position <= ray.start for position, _ in ray.known()):
            with suppress(TooLarge):
                ray.at(2 * max(ray.start, 1))
        return len({point.decision.level for point in _points(key, ray)}) > 1

    def _search(self, key: Key, ray: Ray, decision: Decision) -> None:
        """Run the model until two neighbouring sizes have different outcomes."""
        for attempt in range(_MOST_TRIES):
            points = _points(key, ray)
            crossing = _crossing(points, ray.start, decision)
            if crossing and decision.kind is Kind.QUOTIENT:
                return
            position = _next_position(points, crossing, ray, decision, halves=attempt % 3 == 2)
            if position is None:
                return
            if len(self.runs.all) >= _MOST_RUNS:
                raise TooLarge
            if decision.kind is Kind.QUOTIENT and not ray.is_affordable(position):
                return
            farthest = GROWTH * max(points[-1].position, ray.step)
            if not ray.at(min(position, farthest)) or _points(key, ray) == points:
                return

    def _add(self, key: Key, ray: Ray, same: _Point, other: _Point, is_alone: bool) -> None:
        site, kind = key[0], same.decision.kind
        condition = None
        if kind is not Kind.QUOTIENT:
            condition = self._bound(key, ray, same, other, is_alone) or _quoted(site, same.decision)
            if not same.run.error:
                self.edges.append(Edge(f"the limit of {condition}", same.run.call))
        with suppress(TooLarge):
            if run := next(filter(None, _accepted_from(ray, same, other)), None):
                label = f"the other side of {condition or _quoted(site, same.decision)}"
                self.edges.append(Edge(label, run.call, condition))

    def _bound(
        self, key: Key, ray: Ray, same: _Point, other: _Point, is_alone: bool
    ) -> Condition | None:
        """The decision as a limit on an axis, if every run bears that out."""
        points, kind = _points(key, ray), same.decision.kind
        turned = [point for point in points if point.decision.outcome != same.decision.outcome]
        is_up = other.position > same.position
        if kind is Kind.EQUALITY and turned == [other] and not other.decision.level:
            relation = f"!= {other.position}"
        elif len(turned) == len(points) - 1 and kind is not Kind.ORDER and _is_steep(points):
            relation = f"== {same.position}"
        elif kind is Kind.EQUALITY or abs(other.position - same.position) > ray.step:
            return None
        elif _is_monotonic(points):
            relation = f"{'<=' if is_up else '>='} {same.position}"
        else:
            return None
        origin, axis = Reason.NUMBER if kind is Kind.COUNT else Reason.TEST, ray.axes[0]
        text = f"{self.names(axis)} {relation}"
        if is_alone and ray.axes in self.groups:
            return Condition(text, key[0].location, origin, f"{size_text(axis)} {relation}")
        return Condition(f"{text}, as in {same.run.call}", key[0].location, origin)


def _points(key: Key, ray: Ray) -> list[_Point]:
    return [_Point(n, run.decisions[key], run) for n, run in ray.known() if key in run.decisions]


def _crossing(points: list[_Point], start: int, decision: Decision) -> tuple[_Point, _Point] | None:
    """The nearest run with another outcome, after the last one on the way to it that has none."""
    upward = [point for point in points if point.position >= start]
    downward = [point for point in reversed(points) if point.position <= start]
    found = [
        next((pair for pair in pairwise(way) if pair[1].decision.outcome != decision.outcome), None)
        for way in (upward, downward)
    ]
    return next(filter(None, found), None)


def _next_position(
    points: list[_Point],
    crossing: tuple[_Point, _Point] | None,
    ray: Ray,
    decision: Decision,
    halves: bool,
) -> int | None:
    """Where to run next: between a crossing, or where the levels so far point. None to stop."""
    turn = decision.turn
    if crossing:
        (low, first, _), (high, second, _) = sorted(crossing, key=lambda point: point.position)
        is_found = decision.kind is Kind.EQUALITY and decision.level
        if is_found or high - low <= ray.step:
            return None
        share = (turn - first.level) / (second.level - first.level)
        guess = low + (high - low) * (0.5 if halves or not 0 <= share <= 1 else share)
        options = [n for n in _near(guess, ray) if low < n < high]
    else:
        nearest = min(points, key=lambda point: abs(point.decision.level - turn))
        others = [point for point in points if point.decision.level != nearest.decision.level]
        if sum(point.decision.level == nearest.decision.level for point in points) > 3:
            return None  # It has levelled off.
        other = min(others, key=lambda point: abs(point.decision.level - turn))
        rise = nearest.decision.level - other.decision.level
        run = nearest.position - other.position
        options = _near(nearest.position + (turn - nearest.decision.level) * run / rise, ray)
        is_ahead = nearest.decision.level == turn  # It turns as soon as it moves on.
        options = [n for n in options if not is_ahead or (n - nearest.position) * run > 0]
    tried = {position for position, _ in ray.known()}
    return next((n for n in options if n >= 0 and n not in tried), None)


def _near(guess: float, ray: Ray) -> list[int]:
    """The sizes around `guess` that the model is likely to accept, the nearest first."""
    below = ray.start + math.floor((guess - ray.start) / ray.step) * ray.step
    return sorted((below + n * ray.step for n in (0, 1, -1, 2)), key=lambda n: abs(n - guess))


def _accepted_from(ray: Ray, same: _Point, other: _Point) -> Iterator[Watched | None]:
    """The other arm may take only some sizes, such as multiples of its chunk."""
    yield None if other.run.error else other.run
    if other.position > same.position and other.decision.kind is not Kind.EQUALITY:
        for multiple in (2, 4, 8, 16, 32, 64, max(same.position, 1)):
            yield ray.accepted(math.ceil(other.position / multiple) * multiple)


def _is_monotonic(points: list[_Point]) -> bool:
    levels = [point.decision.level for point in points]
    return sorted(levels) in (levels, levels[::-1])


def _is_steep(points: list[_Point]) -> bool:
    """Whether each size has a level of its own."""
    return _is_monotonic(points) and len({p.decision.level for p in points}) == len(points) > 2


def _quoted(site: Site, decision: Decision) -> Condition:
    """The decision in the words of the source."""
    source = ast.unparse(site.node)
    if isinstance(site.node, ast.Compare):
        return Condition(f"`{source}` is as in the example", site.location, Reason.TEST)
    if decision.kind is Kind.COUNT:
        return Condition(f"`{source}` has length {decision.outcome}", site.location, Reason.NUMBER)
    return Condition(f"`{source}` goes as in the example", site.location, Reason.TEST)

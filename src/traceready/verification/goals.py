"""Which outcomes of a model's branches on contents the runs so far have had, and which not."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from traceready.runtime import Location
from traceready.verification.choices import MANY, Fork, Form
from traceready.verification.decisions import Kind, Site
from traceready.verification.watching import Branch, Key, Watched


class Number(NamedTuple):
    """One decision of a site, which may make several, as `a < n < b` does."""

    location: Location
    site: Site
    part: int
    is_count: bool


Place = Fork | Number | Branch
"""A read of contents, a test on a number that came from contents, or an `if` on such a number."""

_VISITS = 8  # Later visits of one place, as in the deeper layers of a stack, count as one.


class Goal(NamedTuple):
    place: Place
    visit: int
    outcome: int


class Goals:
    """`known` are the runs whose inputs are compared anyway."""

    def __init__(self, known: Sequence[Watched]) -> None:
        self._known = known
        self._runs: list[Watched] = []
        self._usable: list[Watched] = []
        self._levels: dict[tuple[object, Key], float] = {}
        self._varying: set[Site] = set()
        self._aimed_at: set[Goal] = set()
        self._reached: set[Goal] = set()
        self._open: list[Goal] = []
        for run in known:
            self.add(run, is_usable=True)

    @property
    def are_open(self) -> bool:
        """Whether an outcome is missing, or may be: it takes a few runs to see a number vary."""
        is_unsure = len(self._runs) < len(self._known) + 3
        return bool(self._open) or (is_unsure and any(r.choices.numbers_at for r in self._runs))

    def is_reached(self, goal: Goal) -> bool:
        return goal in self._reached

    def add(self, run: Watched, is_usable: bool) -> bool:
        """Take note of a run. Returns whether it can be used, and has reached something new."""
        for key, decision in run.decisions.items():
            level = self._levels.setdefault((run.call.shapes, key), decision.level)
            if level != decision.level and decision.kind is not Kind.QUOTIENT:
                self._varying.add(key[0])
        self._reached = self._reached_by(self._usable)
        is_new = is_usable and not self._reached.issuperset(self._outcomes(run))
        self._runs.append(run)
        if is_usable:
            self._usable.append(run)
            self._reached.update(self._outcomes(run))
        wanted = dict.fromkeys(goal for other in self._runs for goal in self._wanted(other))
        self._open = [goal for goal in wanted if goal not in self._reached]
        return is_new

    def next_to_aim_at(self) -> Goal | None:
        """A missing outcome of a fork, each once. Those that no visit has had come first."""
        seen = {(place, outcome) for place, _, outcome in self._reached}
        left = [g for g in self._open if isinstance(g.place, Fork) and g not in self._aimed_at]
        goal = min(left, key=lambda g: ((g.place, g.outcome) in seen, g.visit), default=None)
        self._aimed_at.update([goal] if goal else [])
        return goal

    def may_lie_between(self, one: Watched, other: Watched) -> bool:
        """Whether two runs differ on a line that has a missing outcome."""
        differing = set(self._outcomes(one)) ^ set(self._outcomes(other))
        return not set(map(_line, differing)).isdisjoint(map(_line, self._open))

    def fewest(self, runs: list[Watched], most: int) -> list[Watched]:
        """A few of `runs` that reach what the known ones do not, the most telling first."""
        reached, chosen = self._reached_by(self._known), list[Watched]()

        def gain(run: Watched) -> tuple[int, int]:
            new = set(self._outcomes(run)) - reached
            seen = {(place, outcome) for place, _, outcome in reached}
            return len({(place, outcome) for place, _, outcome in new} - seen), len(new)

        while runs and len(chosen) < most and any(gain(best := max(runs, key=gain))):
            chosen.append(best)
            reached.update(self._outcomes(best))
        return chosen

    def _reached_by(self, runs: Iterable[Watched]) -> set[Goal]:
        return {goal for run in runs for goal in self._outcomes(run)}

    def _outcomes(self, run: Watched) -> Iterator[Goal]:
        for fork, visits in run.choices.visits.items():
            counted = visits[:MANY] if fork.form is Form.LOOP else visits
            yield from (Goal(fork, min(i, _VISITS), one.outcome) for i, one in enumerate(counted))
        for (site, visit, part), decision in run.decisions.items():
            if site in self._varying:
                number = Number(site.location, site, part, decision.kind is Kind.COUNT)
                yield Goal(number, min(visit, _VISITS), min(int(decision.outcome), MANY))
        for branch, outcomes in run.arms.items():
            yield from (Goal(branch, 0, int(outcome)) for outcome in sorted(outcomes))

    def _wanted(self, run: Watched) -> Iterator[Goal]:
        lines = run.choices.numbers_at | {site.location for site in self._varying}
        for place, visit, _ in self._outcomes(run):
            if isinstance(place, Fork):
                outcomes = place.form.outcomes if place in run.choices.movable else range(0)
            elif isinstance(place, Number):
                outcomes = range(MANY + 1 if place.is_count else 2)
            else:
                outcomes = range(2 if place[0] in lines else 0)
            yield from (Goal(place, visit, outcome) for outcome in outcomes)


def _line(goal: Goal) -> Location | None:
    return goal.place.location if isinstance(goal.place, Fork | Number) else goal.place[0]

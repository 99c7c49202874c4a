"""Run a model at sizes far from the example's, as long as that is affordable."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from torch import nn

from traceready.errors import is_out_of_memory
from traceready.runtime import Call, copy_model
from traceready.runtime.call import Axis
from traceready.runtime.conditions import Sizes
from traceready.verification.inputs import Prober
from traceready.verification.watching import Watched, watch

GROWTH = 8
"""No run is more than this many times as long, on an axis, as one that has been measured."""

MOST_WORK, MOST_PEAK = 2**29, 2**27
"""The elements that a run may compute in all, and in one tensor, unless the example needs more."""

_STEPS = (1, 2, 4, 8, 16, 32, 64)


class TooLarge(Exception):
    """An input would take too much memory or time."""


class Runs:
    """Watched runs of one model, each on a fresh copy, by the sizes of their inputs."""

    def __init__(self, model: nn.Module, prober: Prober) -> None:
        self.model, self.prober = copy_model(model), prober
        self._by_sizes: dict[tuple[int, ...], Watched | None] = {}
        self.all: list[Watched] = []
        self.example = self._by_sizes[self._key({})] = self.on(prober.example)

    def _key(self, sizes: Sizes) -> tuple[int, ...]:
        return tuple(self.prober.completed(sizes).values())

    def on(self, call: Call) -> Watched:
        self.all.append(watch(copy_model(self.model, share_weights=True), call))
        return self.all[-1]

    def adopt(self, call: Call) -> None:
        """Run a call that has been derived already, and use it for its sizes from now on."""
        self._by_sizes.setdefault(tuple(call.sizes.values()), self.on(call))

    def known(self, sizes: Sizes) -> Watched | None:
        return self._by_sizes.get(self._key(sizes))

    def at(self, sizes: Sizes) -> Watched | None:
        """The run at these sizes. None if they are outside what the user has declared."""
        if (key := self._key(sizes)) not in self._by_sizes:
            call = self.prober.resized(sizes)
            self._by_sizes[key] = self.on(call) if call else None
        run = self._by_sizes[key]
        if run and run.error and is_out_of_memory(run.error):
            raise TooLarge
        return run


@dataclass(eq=False)
class Ray:
    """The inputs that differ from one in a single set of axes, which grow and shrink together.

    A position on it is the size of the first of those axes.
    """

    runs: Runs
    base: Sizes
    axes: list[Axis]

    @property
    def start(self) -> int:
        return self.base[self.axes[0]]

    def sizes(self, position: int) -> Sizes:
        first, least = max(self.start, 1), min(position, 1)
        scaled = {axis: max(self.base[axis] * position // first, least) for axis in self.axes}
        return self.base | scaled | {self.axes[0]: position}

    def known(self) -> Iterator[tuple[int, Watched]]:
        """The runs on it so far, in order."""
        positions = {run.call.sizes.get(self.axes[0], 0) for run in self.runs.all}
        for position in sorted(positions):
            if run := self.runs.known(self.sizes(position)):
                yield position, run

    @cached_property
    def step(self) -> int:
        """The least change that the model accepts, as far as a few tries show."""
        steps = (n for n in _STEPS if n < self.start and self.accepted(self.start + n))
        return next(steps, max(self.start, 1))

    def accepted(self, position: int) -> Watched | None:
        run = self.at(position)
        return run if run and not run.error else None

    def at(self, position: int) -> Watched | None:
        """The run at a position. Raises TooLarge, if possible before it has used the memory."""
        if not self.runs.prober.allows(self.sizes(position)):
            return None
        if position > GROWTH * (start := max(self.start, 1)) and not self.runs.known(
            self.sizes(position)
        ):
            self.at(max(position // GROWTH // start, 2) * start)
        if not self.is_affordable(position):
            raise TooLarge
        return self.runs.at(self.sizes(position))

    def is_affordable(self, position: int) -> bool:
        """Judged by how the cost has grown up to the largest run so far."""
        done = [(n, run) for n, run in self.known() if n and not run.error][-2:]
        if not done or position <= done[-1][0]:
            return True
        (low, small), (high, large), example = done[0], done[-1], self.runs.example

        def expected(before: int, after: int) -> float:
            power = math.log(after / before) / math.log(high / low) if high > low else 1
            return float(after * (position / high) ** min(max(power, 1), 4))

        has_time = expected(small.work, large.work) <= max(MOST_WORK, 16 * example.work)
        return has_time and expected(small.peak, large.peak) <= max(MOST_PEAK, 16 * example.peak)

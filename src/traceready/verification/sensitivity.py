"""Notice outputs that hardly depend on the input, and find trials in which they do.

Each layer of a deep net with default weights shrinks the signal, until only the last biases are
left. A graph that mishandles its input then agrees with the original all the same.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import torch

from traceready.verification.comparison import magnitude
from traceready.verification.inputs import ArmProbe, Probe
from traceready.verification.scales import distances, scales_of
from traceready.verification.trials import Trial
from traceready.verification.values import amplified, fresh_like
from traceready.verification.weights import with_gain

_GAINS = (1.5, 2, 2.5, 3.5, 5, 8, 16, 32)  # Default weights before a ReLU lack a factor of 2.45.
_FACTORS = (1e-2, 1e2, 1e4, 1e6, 1e8, 1e11, 1e14)  # The first leaves a saturated range.
_MARGIN = 10  # An error is negligible if the input moves the output so many times as far.
_ROUNDING = 8  # So many units in the last place are no sign of a dependence.


class Response(NamedTuple):
    """How far an output moves when the input gets fresh values."""

    overall: float
    """As a share of the output's magnitude."""
    local: float
    """The same with each slice at its own scale."""
    is_real: bool
    """Whether it is more than rounding."""


class Sensitivity:
    """Measures the `usual` trials of one mode: own weights first, and perturbed ones last."""

    def __init__(self, usual: Sequence[Trial], tolerance: float) -> None:
        self.usual, self.tolerance = usual, max(tolerance, 1e-4)
        self.needed = min(30 * self.tolerance, 0.1)
        """The response at which an error in handling the input is well above the tolerance."""
        self._responses: dict[Trial, dict[str, Response]] = {}

    @cached_property
    def with_larger_weights(self) -> Trial | None:
        """A trial with scaled weights, if that makes an output respond that did in no usual one."""
        base = self.usual[-1]
        noises = (with_gain(base.original, base.noise, gain) for gain in _GAINS)
        trials = (replace(base, noise=noise, probes=self._probes) for noise in noises if noise)
        return self._best(trials, self._dull(self.usual))

    @cached_property
    def with_larger_inputs(self) -> Trial | None:
        """The same with scaled inputs, which a graph with built-in weights can take too."""

        def scaled(factor: float) -> Trial:
            probes = [
                replace(
                    probe,
                    label=f"{probe.label} times {factor:g}",
                    call=probe.call.map(lambda tensor: amplified(tensor, factor)),
                )
                for probe in self._probes
            ]
            return replace(self.usual[0], probes=probes)

        return self._best(map(scaled, _FACTORS), self._dull(self.usual[:1]))

    def is_enough(self, extra: Trial | None) -> bool:
        """Whether every output responds in a usual trial or in `extra`."""
        return not self._dull([*self.usual, *filter(None, [extra])])

    def adds_to(self, replayed: Sequence[Trial], trial: Trial) -> bool:
        """Whether an output responds in `trial` that has in none of those `replayed`."""
        return bool(self._dull(self._own(replayed)) - self._dull([trial]))

    def doubts(self, replayed: Sequence[Trial], errors: Mapping[str, float]) -> Iterator[str]:
        """Name each output that depends on the input, but too little in the trials `replayed`.

        `errors` are the largest that were seen in those, as shares of each output's magnitude.
        """
        trials = self._own(replayed)
        for name in sorted(self._dull(trials)) if trials else ():
            seen = [self._response(t)[name] for t in trials if name in self._response(t)]
            best = max(seen, default=Response(0.0, 0.0, False))
            if best.is_real and best.overall >= _MARGIN * min(errors.get(name, 0), self.tolerance):
                continue
            could_respond = name not in self._dull(
                filter(None, [*self.usual, self.with_larger_weights])
            )
            if could_respond or (best.is_real and best.local < self.needed):
                yield (
                    f"the original's {name} hardly depends on the input (other values move it by "
                    f"{best.overall:.1g} of its magnitude), so an error could hide"
                )

    def _own(self, trials: Sequence[Trial]) -> list[Trial]:
        training = self.usual[0].training
        return [trial for trial in trials if trial.training == training and not trial.gradients]

    @cached_property
    def _probes(self) -> list[Probe]:
        """The example, other values, forms and arms. Extreme values might now overflow."""
        example, *others = self.usual[0].probes
        kept = (probe for probe in others if probe.other_form or isinstance(probe, ArmProbe))
        return [example, self._fresh(example), *kept]

    def _fresh(self, example: Probe) -> Probe:
        generator = torch.Generator().manual_seed(self.usual[0].seed + 1)
        call = example.call.map(lambda tensor: fresh_like(tensor, tensor.shape, 1, generator))
        return Probe("fresh values", call)

    def _dull(self, trials: Iterable[Trial]) -> set[str]:
        """The outputs that respond in none of the trials."""
        names = set(self._response(self.usual[0]))
        for trial in trials:
            if names:
                names -= {
                    n for n, one in self._response(trial).items() if one.overall >= self.needed
                }
        return names

    def _best(self, trials: Iterable[Trial], dull: set[str]) -> Trial | None:
        """The first trial in which most of the `dull` outputs respond, and not to rounding."""
        best, fewest = None, len(dull)
        for trial in trials if dull else ():
            left = len(dull & self._dull([trial]))
            if left < fewest and self._is_stable(trial):
                best, fewest = trial, left
            elif not self._responses.pop(trial):
                break  # It has overflowed, or the original rejects it.
            if not fewest:
                break
        return best

    def _is_stable(self, trial: Trial) -> bool:
        """Whether the outputs move far less by rounding than by the input."""
        noise = replace(trial, probes=trial.probes[:2]).rounding(1)
        return all(
            noise.get(name, 0.0) < max(self.tolerance, response.overall / _MARGIN**2)
            for name, response in self._response(trial).items()
        )

    def _response(self, trial: Trial) -> dict[str, Response]:
        if trial not in self._responses:
            self._responses[trial] = self._measure(trial)
        return self._responses[trial]

    def _measure(self, trial: Trial) -> dict[str, Response]:
        """Both runs start from the same state and seed, so that only the input differs."""
        example = trial.probes[0]
        is_usual = trial in self.usual
        want = (trial if is_usual else replace(trial, probes=[example])).expected[0]
        got = replace(trial, probes=[self._fresh(example)]).expected[0]
        found = {}
        for name, a in want.outputs.items() if want and got else ():
            b = got.outputs.get(name) if got else None
            if isinstance(a, torch.Tensor) and isinstance(b, torch.Tensor) and a.numel():
                if not is_usual and self._overflows(name, a, b):
                    return {}
                found[name] = _response(a, b)
        return found

    def _overflows(self, name: str, *results: torch.Tensor) -> bool:
        usual = self.usual[0].expected[0]
        before = usual.outputs.get(name) if usual else None
        was_finite = isinstance(before, torch.Tensor) and bool(before.isfinite().all())
        return was_finite and not all(result.isfinite().all() for result in results)


def _response(a: torch.Tensor, b: torch.Tensor) -> Response:
    if a.shape != b.shape or not (a.is_floating_point() or a.is_complex()):
        share = float(not torch.equal(a, b))
        return Response(share, share, bool(share))
    moved, scales = distances(a, b), scales_of(a).maximum(scales_of(b))
    overall = float(moved.max()) / (magnitude(scales) or 1.0)
    local = float((moved / scales).nan_to_num(0).max())
    return Response(overall, local, overall > _ROUNDING * torch.finfo(a.dtype).eps)

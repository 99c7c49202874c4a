"""The reference that graphs and candidates are compared with: the original, run in eager."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import torch
from torch import nn

from traceready.errors import is_out_of_memory
from traceready.log import swallowed, swallowing
from traceready.runtime import Locator, copy_model, set_mode
from traceready.runtime.backend import CAPTURE_SEED
from traceready.verification.behaviour import Behaviour, behaviour_of, compare_behaviours
from traceready.verification.inputs import ArmProbe, Probe
from traceready.verification.weights import Noise, jitter, jitter_weights, perturb


@dataclass(eq=False)
class Trial:
    """One state of the original (weights and mode), and what it does on each input in turn."""

    original: nn.Module
    probes: Sequence[Probe]
    training: bool
    noise: Noise = field(default_factory=Noise)
    seed: int = 0
    gradients: bool = False
    """Whether each run includes a backward pass."""
    unrun: set[int] = field(default_factory=set, init=False)
    """The inputs on which the original ran out of memory."""
    errors: dict[int, str] = field(default_factory=dict, init=False)
    """What it raised on each input that it rejected, and where."""
    _resumed: tuple[int, nn.Module] | None = field(default=None, init=False, repr=False)

    def copy(self, model: nn.Module) -> nn.Module:
        """A copy of `model` in this trial's state."""
        model = set_mode(copy_model(model), self.training)
        perturb(model, self.noise)
        return model

    def seed_of(self, index: int) -> int:
        """The seed for one input. No capture uses it, so that a frozen random number shows."""
        return CAPTURE_SEED + 1 + self.seed + index

    def describe(self, probe: Probe) -> str:
        weights = " with perturbed weights" if self.noise else ""
        return f"on {probe}{weights}{' in train mode' if self.training else ''}"

    @cached_property
    def expected(self) -> list[Behaviour | None]:
        """What the original does on each input. None where it raises."""
        return self._run(self.copy(self.original), self.probes)

    @cached_property
    def backward(self) -> "Trial":
        """The same state, with gradients: on the example, and on the inputs for other arms."""
        arms = [probe for probe in self.probes if isinstance(probe, ArmProbe)]
        return replace(self, probes=[self.probes[0], *arms], gradients=True)

    def rounding(self, index: int) -> dict[str, float]:
        """How far the original's own results move when weights and inputs are rounded otherwise."""
        got, want = self._jittered[index], self.expected[index]
        return compare_behaviours(got, want, None).errors if got and want else {}

    @cached_property
    def _jittered(self) -> list[Behaviour | None]:
        generator = torch.Generator().manual_seed(self.seed)
        model = self.copy(self.original)
        jitter_weights(model, generator)
        probes = [replace(p, call=p.call.map(lambda t: jitter(t, generator))) for p in self.probes]
        return self._run(model, probes)

    def rerun(
        self, index: int, context: AbstractContextManager[Any], jitter_seed: int | None = None
    ) -> Behaviour | None:
        """What the original does on one input inside `context`, or None if it raises.

        With `jitter_seed`, its weights and the input are rounded otherwise.
        """
        with swallowing(f"running the original again {self.describe(self.probes[index])}"):
            model = copy_model(self._before(index))
            call = self.probes[index].call
            if jitter_seed is not None:
                generator = torch.Generator().manual_seed(jitter_seed)
                jitter_weights(model, generator)
                call = call.map(lambda tensor: jitter(tensor, generator))

            def run(*args: Any, **kwargs: Any) -> Any:
                with context:
                    return model(*args, **kwargs)

            return behaviour_of(run, model, call, self.seed_of(index), self.gradients)
        return None

    def _before(self, index: int) -> nn.Module:
        """The original as the inputs before this one have left it."""
        if self._resumed is None or self._resumed[0] > index:
            self._resumed = 0, self.copy(self.original)
        start, model = self._resumed
        for i in range(start, index):
            if self.expected[i] is not None:
                behaviour_of(model, model, self.probes[i].call, self.seed_of(i), self.gradients)
        self._resumed = index, model
        return model

    def _run(self, model: nn.Module, probes: Sequence[Probe]) -> list[Behaviour | None]:
        found: list[Behaviour | None] = [None] * len(probes)
        for index, probe in enumerate(probes):
            try:
                seed = self.seed_of(index)
                found[index] = behaviour_of(model, model, probe.call, seed, self.gradients)
            except Exception as error:
                swallowed(f"running the original {self.describe(probe)}", error)
                self.errors.setdefault(index, Locator(model).describe(error))
                if is_out_of_memory(error):
                    self.unrun.add(index)
        return found

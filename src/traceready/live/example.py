"""The example call, and how to run a model on it without disturbing the model."""

from contextlib import suppress
from dataclasses import dataclass
from itertools import chain
from typing import Self, TypeVar

import torch
from torch import nn

from traceready.graph import Call, copy_model
from traceready.verification.observation import Observation, observe
from traceready.verification.values import fresh_like

M = TypeVar("M", bound=nn.Module)

SMALL = 10_000_000
"""Up to so many parameters and input elements, a model is cheap to copy and to capture."""

SEED = 1  # Not the seed of a capture, so that a frozen random number shows.


@dataclass(eq=False)
class Example:
    call: Call
    is_small: bool
    placement: tuple[torch.device, torch.dtype] | None
    """Where the model's weights were, and of which type."""
    shares_weights: bool = True
    """False once the model has been seen to write into its weights."""
    needs_gradients: bool = False
    """Whether the model calls autograd itself."""

    @classmethod
    def of(cls, model: nn.Module, call: Call) -> Self:
        size = sum(tensor.numel() for tensor in chain(model.parameters(), call.tensors.values()))
        return cls(call.clone(), size <= SMALL, _placement(model))

    def can_share(self, model: nn.Module) -> bool:
        return self.shares_weights and not self.is_small and not model.training

    def scratch(self, model: M, in_training: bool = False) -> M:
        """A copy to experiment on."""
        return copy_model(model, share_weights=self.can_share(model) and not in_training)

    def fitted(self, model: nn.Module) -> Call:
        """The call for `model`, which may have been moved or cast since it was prepared."""
        then, now = self.placement, _placement(model)
        if then is None or now is None or then == now:
            return self.call
        return self.call.map(lambda t: t.to(now[0], now[1] if t.dtype == then[1] else t.dtype))

    def run(self, model: nn.Module, call: Call) -> Observation:
        return observe(model, model, call, SEED, self.needs_gradients)

    def replay(self, model: nn.Module, calls: list[Call]) -> list[tuple[Call, Observation]]:
        """What a copy of `model` gives for those of `calls` that it accepts, one after another."""
        subject, results = self.scratch(model), []
        for call in calls:
            with suppress(Exception):
                results.append((call, self.run(subject, call)))
        return results

    def expectations(self, model: nn.Module) -> list[tuple[Call, Observation]]:
        """The results for the example, and then for other values of the same shapes."""
        call, generator = self.fitted(model), torch.Generator().manual_seed(SEED)
        if any(tensor.is_meta for tensor in call.tensors.values()):
            return []
        other = call.map(lambda tensor: fresh_like(tensor, tensor.shape, 1, generator))
        return self.replay(model, [call, other])


def _placement(model: nn.Module) -> tuple[torch.device, torch.dtype] | None:
    return next(((w.device, w.dtype) for w in model.parameters() if w.is_floating_point()), None)
